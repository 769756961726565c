"""The built-in tool `ask_user`: a call to the caller, which its next message answers."""

import json

from turnkeep import v1
from turnkeep_server.core.log.state import Phase, Sessions, SessionState, Turn, subagents_of
from turnkeep_server.core.rules import calls
from turnkeep_server.core.rules.change import Change


def ask(change: Change, session: SessionState, turn: Turn, call: v1.ToolCall) -> None:
    if call.arguments_blob_id:
        calls.abandon(change, session, turn, turn.calls[call.id], "its arguments are too long")
        return
    asked = calls.expiring(change, call, calls.wait_for_a_person(turn))
    asked.question = json.loads(call.arguments_json)["question"].encode(errors="replace").decode()
    asked.for_user = True
    calls.record(change, session, turn.id, v1.Event(tool_requested=v1.ToolRequested(call=asked)))


def open_question(root: SessionState) -> v1.ToolCall | None:
    """The first that waits for an answer, whether the root asked it or a subagent."""
    if root.active is None or root.active.ending is not None:
        return None
    return next((call for call in root.active.pending(Phase.WITH_CALLER) if call.question), None)


def waits_only_for_answers(session: SessionState, sessions: Sessions) -> bool:
    """Whether the active turn, with its subagents, can do nothing more until the user writes."""
    turn = session.active
    if turn is None or not turn.calls or turn.ending is not None:
        return False
    return all(
        each.call.question or each.phase is Phase.DELEGATED for each in turn.calls.values()
    ) and all(waits_only_for_answers(child, sessions) for child in subagents_of(turn, sessions))


def answer(change: Change, root: SessionState, call: v1.ToolCall, given: v1.ToolResult) -> None:
    session = change.session(call.origin_session_id or root.id)
    assert session.active is not None
    calls.settle(change, session, session.active, calls.returned(change, session, call.name, given))
