"""Each owner's limits on running turns and queued turns, counted in the store.

Counts are read before a commit, not inside it. A server allows for its own commits that are under
way, so one server is exact, but calls that reach several at the same instant can each be let in.
"""

import asyncio
from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import asynccontextmanager, contextmanager
from weakref import WeakValueDictionary

from turnkeep import v1
from turnkeep_server.base.errors import Refusal
from turnkeep_server.base.limits import SECOND
from turnkeep_server.config.owners import OwnersLimits
from turnkeep_server.config.schema import LimitsConfig
from turnkeep_server.core.log.head import Head
from turnkeep_server.core.rules.summaries.tallies import QUEUED
from turnkeep_server.store.rows import ClaimRules, low_priority_share
from turnkeep_server.store.store import Store

# How long the server that has a session's files gets to take its turn, before another fails it.
LEASES_TO_WAIT_FOR_HOME = 6
# The same if the files are stored. Staying saves a clone and its setup, and keeps ignored files.
SECONDS_BEFORE_MOVING = 3.0


class _Commits:
    """This server's commits that raise a count. A read of the count may miss those under way."""

    def __init__(self) -> None:
        self.begun = self.ended = 0
        self._under_way: set[asyncio.Future[None]] = set()

    @contextmanager
    def one_more(self) -> Iterator[None]:
        self._under_way.add(end := asyncio.get_running_loop().create_future())
        self.begun += 1
        try:
            yield
        finally:
            self.ended += 1
            self._under_way.remove(end)
            end.set_result(None)

    async def settled(self) -> None:
        if self._under_way:
            await asyncio.wait(self._under_way)


class Quotas:
    def __init__(self, store: Store, limits: Callable[[], OwnersLimits]) -> None:
        self._store = store
        self._limits = limits
        self._starting = WeakValueDictionary[str, _Commits]()
        self._queueing = WeakValueDictionary[str, _Commits]()
        self._all_starting = _Commits()
        self._claim_lock = asyncio.Lock()
        self._claiming = 0  # The most that the claim under way can take.

    def limits(self, owner: str) -> LimitsConfig:
        return self._limits().of(owner)

    def claim_rules(self, home: str, lease_seconds: float) -> ClaimRules:
        return ClaimRules(
            max_running=self._limits().anyones.max_running_turns,
            max_running_by_owner=self._limits().max_running,
            home=home,
            patience=round(LEASES_TO_WAIT_FOR_HOME * lease_seconds * SECOND),
            movable_patience=round(SECONDS_BEFORE_MOVING * SECOND),
        )

    async def claim(
        self, limit: int, *, suspects: bool, rules: ClaimRules, low_limit: int
    ) -> list[Head]:
        """The store's `claim`, kept apart from this server's own commits that start a tree."""
        async with self._claim_lock:
            self._claiming = limit
            try:
                await self._all_starting.settled()
                heads = await self._store.claim(
                    limit, suspects=suspects, rules=rules, low_limit=low_limit
                )
            finally:
                self._claiming = 0
            for head in heads:
                if starting := self._starting.get(head.owner):
                    starting.begun += 1
                    starting.ended += 1
            return heads

    @asynccontextmanager
    async def room_to_run(self, head: Head, most: int) -> AsyncIterator[bool]:
        """Whether one more of the owner's trees may run. Commit it before leaving this."""
        owner, is_low = head.owner, head.is_low_priority
        most = low_priority_share(most) if is_low else most
        starting = self._starting.setdefault(owner, _Commits())
        while True:
            ended = starting.ended
            running, others_wait = await self._store.occupancy(owner, is_low_priority=is_low)
            if running >= most or others_wait:
                yield False
                return
            if running + starting.begun - ended + self._claiming < most:
                break
            async with self._claim_lock:
                if running + starting.begun - ended < most:
                    break
            await starting.settled()
        with starting.one_more(), self._all_starting.one_more():
            yield True

    @asynccontextmanager
    async def room_to_queue(self, owner: str) -> AsyncIterator[None]:
        """Refuses unless one more of the owner's turns may wait. Commit it before leaving this."""
        most = self.limits(owner).max_queued_turns
        queueing = self._queueing.setdefault(owner, _Commits())
        while most is not None:
            ended = queueing.ended
            queued = await self._store.tally(QUEUED, owner)
            if queued >= most:
                text = f"you have {most:,} turns queued, which is the limit; let some finish first"
                raise Refusal(v1.ERROR_REASON_OWNER_QUEUE_FULL, text, retry_after=1.0)
            if queued + queueing.begun - ended < most:
                break
            await queueing.settled()
        with queueing.one_more():
            yield
