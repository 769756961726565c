"""The manager's desk: shows what the agents say in every session, and asks you for approvals."""

import argparse
from pathlib import Path

from turnkeep import v1
from turnkeep.client import CallError, Client

CURSOR = Path("desk.cursor")  # So that the desk misses nothing while it is closed.
GONE = (
    v1.ERROR_REASON_DECISION_CONFLICT,
    v1.ERROR_REASON_TOOL_CALL_SETTLED,
    v1.ERROR_REASON_SESSION_NOT_FOUND,
)


def decide(client: Client, session_id: str, who: str, call: v1.ToolCall) -> None:
    try:
        session = client.call(client.stub.Status, v1.StatusRequest(session_id=session_id)).session
        if call.id in [pending.id for pending in session.pending_approvals]:
            typed = input(f"{who}: allow {call.name} {call.arguments_json!r}? [y/N] ")
            decision = v1.ConfirmToolCallRequest(
                session_id=session_id, tool_call_id=call.id, allow=typed.strip().lower() == "y"
            )
            client.call(client.stub.ConfirmToolCall, decision)
    except CallError as error:
        if error.reason not in GONE:
            raise
        print(f"{who}: that call no longer waits", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--server", default="127.0.0.1:50051")
    cursor = CURSOR.read_text() if CURSOR.exists() else ""
    with Client(parser.parse_args().server) as client:
        for news in client.feed(cursor, from_oldest=not cursor):
            event, who = news.event, news.session_key or news.labels.get("schedule", "")
            if event.HasField("approval_requested"):
                decide(client, event.session_id, who, event.approval_requested.call)
            # A real shop would send these on to the customer, by mail or chat.
            elif said := event.turn_finished.result.output or event.tool_requested.call.question:
                print(f"{who}: {said!r}", flush=True)
            CURSOR.with_suffix(".new").write_text(news.cursor)
            CURSOR.with_suffix(".new").replace(CURSOR)


if __name__ == "__main__":
    main()
