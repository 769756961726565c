"""The RPCs that only read."""

from collections.abc import Awaitable
from functools import partial

from turnkeep import v1
from turnkeep_server.api.access.blobs import check_blob_is_visible
from turnkeep_server.api.access.rpc import Rpc
from turnkeep_server.api.checks import fields
from turnkeep_server.api.handlers import listing
from turnkeep_server.api.handlers.services import Services
from turnkeep_server.base import limits
from turnkeep_server.sessions.batches import SendBatch


async def status(services: Services, request: v1.StatusRequest, rpc: Rpc) -> v1.StatusResponse:
    fields.session_names(request.session_id, request.session_key, required=True)
    queries = services.sessions.queries
    session = await queries.status(rpc.owner, request.session_id, request.session_key)
    return v1.StatusResponse(session=session)


async def wait(services: Services, request: v1.WaitRequest, rpc: Rpc) -> v1.WaitResponse:
    result = await services.sessions.streams.wait(
        rpc.owner,
        fields.session_id(request.session_id),
        fields.identifier("turn_id", request.turn_id),
        fields.not_negative("after_sequence", request.after_sequence),
        immediate=request.immediate,
    )
    return v1.WaitResponse(result=result)


async def watch(services: Services, request: v1.WatchRequest, rpc: Rpc) -> None:
    session_id = fields.session_id(request.session_id)
    after = fields.not_negative("after_sequence", request.after_sequence)
    await services.sessions.streams.watch(
        rpc.owner,
        session_id,
        event_sender(rpc, v1.WatchResponse, after, request.batch_events),
        after=after,
        follow=request.follow,
        deltas=not request.skip_deltas,
    )


def event_sender(
    rpc: Rpc, response: type[v1.WatchResponse | v1.RunStreamResponse], cursor: int, batches: bool
) -> SendBatch:
    """Each response has the cursor from which its stream could be rejoined."""

    def send_together(events: list[v1.Event]) -> Awaitable[None]:
        nonlocal cursor
        for event in events:
            cursor = event.sequence or cursor
        return rpc.call.send(response(events=events, cursor=cursor))

    async def send_apart(events: list[v1.Event]) -> None:
        nonlocal cursor
        for event in events:
            cursor = event.sequence or cursor
            await rpc.call.send(response(event=event, cursor=cursor))

    return send_together if batches else send_apart


async def list_events(
    services: Services, request: v1.ListEventsRequest, rpc: Rpc
) -> v1.ListEventsResponse:
    queries, session_id = services.sessions.queries, fields.session_id(request.session_id)
    after = fields.not_negative("after_sequence", request.after_sequence)
    limit = fields.page_size(request.page_size, limits.PAGE_SIZE)
    with_configs = request.with_requested_configs
    if before := fields.not_negative("before_sequence", request.before_sequence):
        events, has_more = await queries.events_before(
            rpc.owner, session_id, after, before, limit, with_configs=with_configs
        )
    else:
        events, has_more = await queries.events(
            rpc.owner, session_id, after, limit, with_configs=with_configs
        )
    return v1.ListEventsResponse(events=events, has_more=has_more)


async def read_blob(services: Services, request: v1.ReadBlobRequest, rpc: Rpc) -> None:
    session_id = fields.session_id(request.session_id)
    blob_id = fields.identifier("blob_id", request.blob_id, required=True)
    queries = services.sessions.queries
    await check_blob_is_visible(queries, rpc, session_id, blob_id)
    await queries.send_blob(
        rpc.owner, session_id, blob_id, lambda data: rpc.call.send(v1.ReadBlobResponse(data=data))
    )


async def list_sessions(
    services: Services, request: v1.ListSessionsRequest, rpc: Rpc
) -> v1.ListSessionsResponse:
    owner = listing.owner_listed(rpc.identity, request)
    user = rpc.identity.user
    query = listing.query_for(owner, request, is_end_user=user is not None)
    may_see = partial(user.may_use, known=services.agents.of_file()) if user else None
    sessions, position, incomplete = await services.sessions.queries.sessions(query, may_see)
    token = "" if position is None else listing.page_token(owner, request, position)
    return v1.ListSessionsResponse(sessions=sessions, next_page_token=token, incomplete=incomplete)


async def list_turns(
    services: Services, request: v1.ListTurnsRequest, rpc: Rpc
) -> v1.ListTurnsResponse:
    owner = listing.owner_listed(rpc.identity, request)
    query = listing.turn_query_for(owner, request)
    turns, place, incomplete = await services.sessions.queries.turns.page(query)
    token = "" if place is None else listing.page_token(owner, request, *place)
    return v1.ListTurnsResponse(turns=turns, next_page_token=token, incomplete=incomplete)
