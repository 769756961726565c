"""The RPCs that only read."""

from collections.abc import Awaitable

from turnkeep import v1
from turnkeep_server.api.access.blobs import check_blob_is_visible
from turnkeep_server.api.checks import fields, listing
from turnkeep_server.api.rpc import Rpc
from turnkeep_server.base import limits
from turnkeep_server.sessions.manager import SessionManager


class ReadRpcs:
    _manager: SessionManager

    async def Status(self, request: v1.StatusRequest, rpc: Rpc) -> v1.StatusResponse:
        fields.session_names(request.session_id, request.session_key, required=True)
        reading = self._manager.reading
        session_id = await reading.session_named(rpc.owner, request.session_id, request.session_key)
        async with reading.opened(rpc.owner, session_id) as live:
            return v1.StatusResponse(session=reading.view(live, session_id))

    async def Wait(self, request: v1.WaitRequest, rpc: Rpc) -> v1.WaitResponse:
        session_id = fields.session_id(request.session_id)
        turn_id = fields.identifier("turn_id", request.turn_id)
        after = fields.not_negative("after_sequence", request.after_sequence)
        reading = self._manager.reading
        async with reading.opened(rpc.owner, session_id) as live:
            return v1.WaitResponse(result=await reading.wait(live, session_id, turn_id, after))

    async def Watch(self, request: v1.WatchRequest, rpc: Rpc) -> None:
        session_id = fields.session_id(request.session_id)
        cursor = fields.not_negative("after_sequence", request.after_sequence)

        def send(event: v1.Event) -> Awaitable[None]:
            nonlocal cursor
            cursor = event.sequence or cursor
            return rpc.context.write(v1.WatchResponse(event=event, cursor=cursor))

        reading = self._manager.reading
        async with reading.opened(rpc.owner, session_id) as live:
            await reading.stream_session(
                live,
                session_id,
                send,
                after=cursor,
                follow=request.follow,
                deltas=not request.skip_deltas,
            )

    async def ListEvents(self, request: v1.ListEventsRequest, rpc: Rpc) -> v1.ListEventsResponse:
        session_id = fields.session_id(request.session_id)
        after = fields.not_negative("after_sequence", request.after_sequence)
        limit = fields.page_size(request.page_size, limits.PAGE_SIZE)
        reading = self._manager.reading
        async with reading.opened(rpc.owner, session_id) as live:
            events, has_more = await reading.events(live, session_id, after, limit)
        return v1.ListEventsResponse(events=events, has_more=has_more)

    async def ReadBlob(self, request: v1.ReadBlobRequest, rpc: Rpc) -> None:
        session_id = fields.session_id(request.session_id)
        blob_id = fields.identifier("blob_id", request.blob_id, required=True)
        reading = self._manager.reading
        await check_blob_is_visible(reading, rpc, session_id, blob_id)
        async with reading.opened(rpc.owner, session_id) as live:
            async for data in reading.blob_pieces(live, session_id, blob_id):
                await rpc.context.write(v1.ReadBlobResponse(data=data))

    async def ListSessions(
        self, request: v1.ListSessionsRequest, rpc: Rpc
    ) -> v1.ListSessionsResponse:
        owner = listing.owner_listed(rpc.identity, request)
        query = listing.query_for(owner, request)
        sessions, position = await self._manager.reading.sessions(query)
        token = "" if position is None else listing.page_token(owner, request, position)
        return v1.ListSessionsResponse(sessions=sessions, next_page_token=token)
