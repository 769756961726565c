"""The built-in tool `ask_user`: a call to the caller, which its next message answers."""

from turnkeep import v1
from turnkeep_server.core.log.state import Phase, SessionState, Turn
from turnkeep_server.core.log.tool_names import ASK_USER
from turnkeep_server.core.rules import calls
from turnkeep_server.core.rules.change import Change


def ask(change: Change, session: SessionState, turn: Turn, call: v1.ToolCall) -> None:
    requested = v1.ToolRequested(call=calls.expiring(change, call, calls.wait_for_a_person(turn)))
    requested.call.for_user = True
    calls.record(change, session, turn.id, v1.Event(tool_requested=requested))


def open_question(change: Change, root: SessionState) -> v1.ToolCall | None:
    """The first that waits for an answer, whether the root asked it or a subagent."""
    if root.active is None or root.active.ending is not None:
        return None
    for call in root.active.pending(Phase.WITH_CALLER):
        turn = change.session(call.origin_session_id or root.id).active
        if call.name == ASK_USER and turn and calls.is_built_in(change, turn, ASK_USER):
            return call
    return None


def answer(change: Change, root: SessionState, call: v1.ToolCall, given: v1.ToolResult) -> None:
    session = change.session(call.origin_session_id or root.id)
    assert session.active is not None
    calls.settle(change, session, session.active, calls.returned(change, session, call.name, given))
