"""What more than one part needs to know of a session's log."""

from turnkeep import v1
from turnkeep_server.api.http.gateway import Gateway
from turnkeep_server.api.http.reads import stored_events, whole
from turnkeep_server.base.errors import invalid, quoted


async def last_request(gateway: Gateway, session: v1.Session, call_ids: set[str]) -> v1.Event:
    """The last event that asked the caller about one of these calls."""
    last = None
    if session.session_id:
        async for event in stored_events(gateway, session.session_id):
            call_id = event.tool_requested.call.id or event.approval_requested.call.id
            if call_id and call_id in call_ids:
                last = event
    if last is None:
        raise invalid("input", f"that conversation has no call {quoted(min(call_ids))}")
    return last


async def turn_ids(gateway: Gateway, session: v1.Session) -> set[str]:
    """Of its own turns, without those that it copied as a fork."""
    found = set()
    async for event in stored_events(gateway, session.session_id):
        if event.HasField("user_message"):
            found.add(event.turn_id)
        elif event.HasField("config_changed") and not event.turn_id:  # This ends a fork's copy.
            found.clear()
    return found


async def instructions_of(gateway: Gateway, session_id: str, turn_id: str) -> str:
    """The last that the turn was given."""
    last = ""
    async for event in stored_events(gateway, session_id):
        if event.turn_id == turn_id:
            last = event.user_message.instructions or last
    return last


async def arguments_of(gateway: Gateway, session_id: str, call: v1.ToolCall) -> str:
    return await whole(gateway, session_id, call.arguments_json, call.arguments_blob_id) or "{}"
