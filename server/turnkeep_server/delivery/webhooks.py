"""The operator's webhooks, and what callers may do with their deliveries."""

import asyncio
from collections.abc import Mapping, Sequence
from functools import partial
from typing import TYPE_CHECKING

from turnkeep import v1
from turnkeep_server.base.errors import Refusal
from turnkeep_server.base.limits import SECOND
from turnkeep_server.config.schema import Config
from turnkeep_server.delivery.receiver import Receiver
from turnkeep_server.delivery.sender import FAREWELL_SECONDS, Sender
from turnkeep_server.engine.background import Background
from turnkeep_server.store.outbox.deliveries import DeliveryQuery
from turnkeep_server.store.outbox.rows import NewDelivery
from turnkeep_server.store.store import Store

if TYPE_CHECKING:
    from turnkeep_server.telemetry.metrics import Metrics


def receivers_of(config: Config, environ: Mapping[str, str]) -> list[Receiver]:
    return [Receiver(name, settings, environ) for name, settings in config.webhooks.items()]


class Webhooks:
    def __init__(
        self,
        receivers: Sequence[Receiver],
        store: Store,
        lease_seconds: float,
        metrics: "Metrics | None",
    ) -> None:
        self._store = store
        self._senders = {
            each.name: Sender(each, store, lease_seconds, metrics) for each in receivers
        }
        if metrics is not None:
            self._report_backlog(metrics)
        self._running: list[asyncio.Task[None]] = []

    def start(self, background: Background) -> None:
        self._running = [background.spawn(sender.run()) for sender in self._senders.values()]

    async def stop(self) -> None:
        for sender in self._senders.values():
            sender.stop()
        if self._running:
            await asyncio.wait(self._running, timeout=FAREWELL_SECONDS + 1)

    def stored(self, deliveries: Sequence[NewDelivery]) -> None:
        for delivery in deliveries:
            self._senders[delivery.webhook].ring()

    async def page(self, query: DeliveryQuery) -> tuple[list[v1.Delivery], int | None]:
        return await self._store.outbox.deliveries.page(query)

    async def retry(self, owner: str | None, delivery_id: str) -> None:
        found, _ = await self.page(DeliveryQuery(1, owner, id=delivery_id))
        if not found:
            text = "no such delivery: the id is unknown, or it has been delivered"
            raise Refusal(v1.ERROR_REASON_DELIVERY_NOT_FOUND, text)
        await self._store.outbox.writes.retry(found[0].webhook, delivery_id)
        if sender := self._senders.get(found[0].webhook):
            sender.ring()

    def _report_backlog(self, metrics: "Metrics") -> None:
        count, webhooks = self._store.outbox.deliveries.count, list(self._senders)
        for name, unit, what, measure in (
            ("pending", "{delivery}", "Not yet delivered", partial(count, has_failed=False)),
            ("failed", "{delivery}", "Given up on, and kept", partial(count, has_failed=True)),
            ("oldest_pending", "s", "The longest wait so far", self._oldest_pending_seconds),
        ):
            metrics.gauge_webhooks(name, unit, f"{what}, on all servers", webhooks, measure)

    async def _oldest_pending_seconds(self, name: str) -> float:
        since = await self._store.outbox.deliveries.pending_since(name)
        return 0 if since is None else max(self._store.now() - since, 0) / SECOND
