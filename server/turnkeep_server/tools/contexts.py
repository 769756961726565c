"""What the operator's functions are told of the turn that they work for."""

from turnkeep.context import ToolContext
from turnkeep_server.core.log.state import SessionState, Turn


def context_of(session: SessionState, turn: Turn | None, call_id: str = "") -> ToolContext:
    return ToolContext(
        call_id=call_id,
        session_id=session.id,
        owner=session.origin.owner,
        context_json=turn.context_json if turn else "",
        user_id=session.origin.user_id,
    )
