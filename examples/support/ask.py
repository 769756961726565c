"""Sends the support agent a message as a customer, and prints its answer or its question."""

import argparse

from turnkeep.client import Client


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("message")
    parser.add_argument("--customer", default="ann")
    parser.add_argument("--server", default="127.0.0.1:50051")
    arguments = parser.parse_args()
    with Client(arguments.server) as client:
        result = client.run(
            arguments.message,
            agent_id="support",
            session_key=f"customer-{arguments.customer}",
            user_id=arguments.customer,
        )
    questions = [call.question for call in result.pending_tool_calls if call.question]
    print(questions[0] if questions else result.output)


if __name__ == "__main__":
    main()
