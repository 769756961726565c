"""Asks the support agent a question as a customer, and you for each approval."""

import argparse
import json

from turnkeep import v1
from turnkeep.client import Client


def approve(call: v1.ToolCall) -> bool:
    return input(f"Allow {call.name} {call.arguments_json}? [y/N] ").strip().lower() == "y"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("question")
    parser.add_argument("--customer", default="ann")
    parser.add_argument("--server", default="127.0.0.1:50051")
    arguments = parser.parse_args()
    with Client(arguments.server) as client:
        result = client.run(
            arguments.question,
            session_key=f"customer-{arguments.customer}",
            context_json=json.dumps({"customer": arguments.customer}),
            approve=approve,
        )
    print(result.output)


if __name__ == "__main__":
    main()
