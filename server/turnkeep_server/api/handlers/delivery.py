"""The RPCs of the feed and of webhooks."""

from turnkeep import v1
from turnkeep_server.api.access.rpc import Rpc
from turnkeep_server.api.checks import fields
from turnkeep_server.api.handlers import listing
from turnkeep_server.api.handlers.services import Services
from turnkeep_server.base.errors import invalid, quoted
from turnkeep_server.core.log.feed import KINDS
from turnkeep_server.delivery.feed import Filter
from turnkeep_server.store.outbox.deliveries import DeliveryQuery


async def watch_feed(services: Services, request: v1.WatchFeedRequest, rpc: Rpc) -> None:
    for index, kind in enumerate(request.kinds):
        if kind not in KINDS:
            raise invalid(f"kinds[{index}]", f"{quoted(kind)} is not one of {', '.join(KINDS)}")
    owner = listing.owner_listed(rpc.identity, request)
    wanted = Filter(owner, set(request.kinds or KINDS), fields.labels(request.labels))
    await services.delivery.feed.watch(
        wanted, request.cursor, rpc.call.send, from_oldest=request.from_oldest
    )


async def list_deliveries(
    services: Services, request: v1.ListDeliveriesRequest, rpc: Rpc
) -> v1.ListDeliveriesResponse:
    if request.state not in v1.DeliveryState.values():
        raise invalid("state", f"{request.state} is not a DeliveryState")
    owner = listing.owner_listed(rpc.identity, request)
    query = DeliveryQuery(
        fields.page_size(request.page_size, listing.DEFAULT_PAGE_SIZE),
        owner,
        has_failed=request.state == v1.DELIVERY_STATE_FAILED if request.state else None,
        webhook=fields.identifier("webhook", request.webhook) or None,
        session_id=fields.identifier("session_id", request.session_id) or None,
        after_place=listing.place_in(owner, request, 1)[0] if request.page_token else 0,
    )
    deliveries, place = await services.delivery.webhooks.page(query)
    token = "" if place is None else listing.page_token(owner, request, place)
    return v1.ListDeliveriesResponse(deliveries=deliveries, next_page_token=token)


async def retry_delivery(
    services: Services, request: v1.RetryDeliveryRequest, rpc: Rpc
) -> v1.RetryDeliveryResponse:
    delivery_id = fields.identifier("delivery_id", request.delivery_id, required=True)
    owner = None if "admin" in rpc.identity.scopes else rpc.owner
    await services.delivery.webhooks.retry(owner, delivery_id)
    return v1.RetryDeliveryResponse()
