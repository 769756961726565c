"""The `Outbox` on PostgreSQL. Its writes are procedures in `routines/outbox.sql`."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass

import msgspec

from turnkeep_server.store.outbox.deliveries import DeliveryReads
from turnkeep_server.store.outbox.feed import FeedReads
from turnkeep_server.store.outbox.outbox import Outbox
from turnkeep_server.store.outbox.rows import Attempt, Report
from turnkeep_server.store.postgres.pool import Pool


def postgres_outbox(pool: Pool, lease: int) -> Outbox:
    record = "SELECT data FROM $schema.records WHERE session = s.position AND sequence = f.sequence"
    feed = FeedReads(pool.fetch, record)
    return Outbox(feed, DeliveryReads(pool.fetch), _Writes(pool, lease))


@dataclass(frozen=True)
class _Writes:
    _pool: Pool
    _lease: int

    async def number_entries(self) -> None:
        await self._while_more("CALL $routine.number_entries($1, NULL)")

    async def trim_feed(self, before: int) -> None:
        await self._while_more("CALL $routine.trim_feed($1, $2, NULL)", before)

    async def exchange(
        self, webhook: str, reports: Sequence[Report], limit: int, lease: int
    ) -> list[Attempt]:
        [(claimed,)] = await self._pool.fetch(
            "CALL $routine.exchange_deliveries($1, $2, $3, $4, $5, NULL)",
            *(self._lease, webhook, msgspec.json.encode(reports).decode(), limit, lease),
        )
        return msgspec.json.decode(claimed, type=list[Attempt])

    async def retry(self, webhook: str, delivery_id: str) -> None:
        call = "CALL $routine.retry_delivery($1, $2, $3)"
        await self._pool.fetch(call, self._lease, webhook, delivery_id)

    async def forget_deliveries(self, ids: Collection[str], before: int) -> None:
        call = "CALL $routine.forget_deliveries($1, $2, $3)"
        await self._pool.fetch(call, self._lease, list(ids), before)

    async def _while_more(self, call: str, *arguments: object) -> None:
        more = True
        while more:
            [(more,)] = await self._pool.fetch(call, self._lease, *arguments)
