"""What the translators read of a session: its state, a turn's, its log, and long texts."""

from collections.abc import AsyncGenerator

from turnkeep import v1
from turnkeep_server.api.http.gateway import Gateway
from turnkeep_server.api.http.naming import session_named
from turnkeep_server.base.errors import Refusal
from turnkeep_server.base.slices import in_slices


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


async def standing(gateway: Gateway, session_id: str, turn_id: str) -> v1.AgentResult:
    """Where the turn stands now, with its messages."""
    request = v1.WaitRequest(session_id=session_id, turn_id=turn_id, immediate=True)
    result: v1.AgentResult = (await gateway.call(request)).result
    return result


async def whole(gateway: Gateway, session_id: str, shown: str, blob_id: str) -> str:
    """A field's text, of which an event may show only a preview."""
    if not blob_id:
        return shown
    pieces: list[bytes] = []

    async def keep(response: v1.ReadBlobResponse) -> None:
        pieces.append(response.data)

    await gateway.call(v1.ReadBlobRequest(session_id=session_id, blob_id=blob_id), keep)
    return b"".join(pieces).decode()
