"""What the server needs from a store's outbox."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import Protocol

from turnkeep_server.store.outbox.deliveries import DeliveryReads
from turnkeep_server.store.outbox.feed import FeedReads
from turnkeep_server.store.outbox.rows import Attempt, Report


class OutboxWrites(Protocol):
    async def number_entries(self) -> None:
        """Gives positions to the entries committed so far. Readers see only those that have one,
        and no entry ever appears before one that they have seen."""

    async def trim_feed(self, before: int) -> None:
        """Deletes entries stamped before then. The last of them leaves its place behind."""

    async def exchange(
        self, webhook: str, reports: Sequence[Report], limit: int, lease: int
    ) -> list[Attempt]:
        """Records the reports, and then claims deliveries that are due, for `lease`.

        Only the first of a session's pending deliveries can be claimed. A claim that comes upon
        a later one takes away its wake time, and the end of the one before gives that back.
        """

    async def retry(self, webhook: str, delivery_id: str) -> None:
        """Makes it pending as of now and, unless it is being sent, due."""

    async def forget_deliveries(self, ids: Collection[str], before: int) -> None:
        """Deletes those of them that have been in their state since before then."""


@dataclass(frozen=True)
class Outbox:
    feed: FeedReads
    deliveries: DeliveryReads
    writes: OutboxWrites
