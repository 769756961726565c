"""What more than one part needs to know of a session's log."""

from collections.abc import AsyncGenerator

import msgspec

from turnkeep import v1
from turnkeep_server.api.http.following import whole
from turnkeep_server.api.http.gateway import Gateway
from turnkeep_server.api.http.naming import session_named
from turnkeep_server.base.errors import Refusal, invalid, quoted
from turnkeep_server.base.slices import in_slices
from turnkeep_server.core.log.tool_names import ASK_USER


async def stored_events(
    gateway: Gateway, session_id: str, after: int = 0
) -> AsyncGenerator[v1.Event, None]:
    request = v1.ListEventsRequest(session_id=session_id, after_sequence=after, page_size=32)
    while True:
        page = await gateway.call(request)
        async for event in in_slices(page.events):
            yield event
        if not page.has_more:
            return
        # Only the first page is short, since most readers soon have what they came for.
        request.after_sequence, request.page_size = page.events[-1].sequence, 0


async def status(gateway: Gateway, session_id: str) -> v1.Session:
    session: v1.Session = (await gateway.call(v1.StatusRequest(session_id=session_id))).session
    return session


async def named_session(gateway: Gateway, name: str) -> v1.Session | None:
    try:
        session: v1.Session = (await gateway.call(v1.StatusRequest(**session_named(name)))).session
    except Refusal as refusal:
        if refusal.reason != v1.ERROR_REASON_SESSION_NOT_FOUND:
            raise
        return None
    return session


async def last_request(gateway: Gateway, session: v1.Session, call_ids: set[str]) -> v1.Event:
    """The last event that asked the caller about one of these calls."""
    last = None
    if session.session_id:
        async for event in stored_events(gateway, session.session_id):
            if (event.tool_requested.call.id or event.approval_requested.call.id) in call_ids - {
                ""
            }:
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


def is_question(call: v1.ToolCall) -> bool:
    return call.name == ASK_USER and call.for_user


async def arguments_of(gateway: Gateway, session_id: str, call: v1.ToolCall) -> str:
    return await whole(gateway, session_id, call.arguments_json, call.arguments_blob_id) or "{}"


async def question_of(gateway: Gateway, session_id: str, call: v1.ToolCall) -> str:
    arguments = await arguments_of(gateway, session_id, call)
    return str(msgspec.json.decode(arguments).get("question", arguments))
