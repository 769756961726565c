"""Claims trees that are due: queued for capacity, past a deadline, or left by a dead server.

The same look at the store gives the schedules' and erasures' times, so they need no poll.
"""

import asyncio
import contextlib
import math
import time
from collections.abc import Callable

import structlog

from turnkeep_server.base import limits
from turnkeep_server.base.errors import Refusal
from turnkeep_server.core.log.head import Head
from turnkeep_server.engine.engine import Engine
from turnkeep_server.engine.leases import Leases
from turnkeep_server.engine.quotas import Quotas
from turnkeep_server.engine.upkeep.alarm import Alarm
from turnkeep_server.store.rows import ClaimRules
from turnkeep_server.store.store import Store

log = structlog.get_logger()

BATCH = 64
POLL_SECONDS = 1.0
BUSY_LOOK_SECONDS = 1.5
PASSED_OVER_SECONDS = 0.1
SHORTEST_NAP_SECONDS = 0.005
OUTAGE_POLL_SECONDS = 0.25
# Long enough for every replica to renew its leases once the database is back.
AFTER_OUTAGE_SECONDS = 2.0
PROBATION_SECONDS = 60.0
TIDY_SECONDS = 3600.0


class Scheduler:
    def __init__(
        self,
        store: Store,
        leases: Leases,
        quotas: Quotas,
        engine: Engine,
        alarm: Alarm,
        rules: Callable[[], ClaimRules],
        expect_schedule: Callable[[int | None], None],
        expect_erasure: Callable[[int | None], None],
    ) -> None:
        self._store = store
        self._leases = leases
        self._quotas = quotas
        self._engine = engine
        self._alarm = alarm
        self._rules = rules
        self._expect_schedule = expect_schedule
        self._expect_erasure = expect_erasure
        self._left_some = False  # Trees may be due that this server had no room or right to take.
        self._suspect = ""
        self._probation_ends = 0.0
        self._tidied = self._looked = -math.inf

    async def run(self) -> None:
        while not self._leases.is_draining:
            self._alarm.reset()
            try:
                nap = await self._pass()
            except Refusal:
                await self._outlast_outage()
                continue
            except Exception:
                log.exception("could not claim work")
                nap = POLL_SECONDS
            until = self._store.now() + nap * limits.SECOND
            await self._alarm.sleep(nap, until, wants_room=self._left_some or bool(self._suspect))

    async def _outlast_outage(self) -> None:
        """Waits for the database, and then for the other replicas to renew their lapsed leases."""
        cluster = self._store.cluster
        while cluster is not None:
            await asyncio.sleep(OUTAGE_POLL_SECONDS)
            try:
                await self._store.wake_times()
            except Refusal:
                continue
            except Exception:
                log.exception("could not claim work")
            break
        await asyncio.sleep(
            min(AFTER_OUTAGE_SECONDS, cluster.lease_seconds if cluster else math.inf)
        )

    async def _pass(self) -> float:
        """Returns how long the next pass can wait."""
        if time.monotonic() > self._tidied + TIDY_SECONDS:
            await self._store.forget_receipts(self._store.now() - limits.RELEASED_REQUEST_MEMORY)
            self._tidied = time.monotonic()
        if time.monotonic() > self._looked + BUSY_LOOK_SECONDS:
            await self._look_ahead()  # A busy server may not get as far as the look below.
        leases = self._leases
        if leases.room and not self._on_probation():
            for head in await self._claim(1, suspects=True):
                self._suspect = head.root_id
                self._probation_ends = time.monotonic() + PROBATION_SECONDS
        wanted, began = min(leases.room, BATCH), self._store.now()
        if wanted and len(await self._claim(wanted, suspects=False)) == wanted:
            return 0
        has_backlog = leases.note_backlog()
        wake_time = None if has_backlog else await self._look_ahead()
        is_passed_over = wake_time is not None and wake_time < began
        self._left_some = not leases.low_priority_room or is_passed_over
        if wake_time is None or is_passed_over:
            return PASSED_OVER_SECONDS if is_passed_over else POLL_SECONDS
        nap = (wake_time - self._store.now()) / limits.SECOND
        return min(max(nap, SHORTEST_NAP_SECONDS), POLL_SECONDS)

    async def _look_ahead(self) -> int | None:
        """Gives the trees' next wake time, and passes on the others."""
        wake_times = await self._store.wake_times()
        self._looked = time.monotonic()
        self._expect_schedule(wake_times.schedules)
        self._expect_erasure(wake_times.erasures)
        return wake_times.trees

    def _on_probation(self) -> bool:
        """Whether a tree that several crashes interrupted is running. Only one such runs at once,
        so that the next crash is counted against the tree that causes it."""
        live = self._leases.held.get(self._suspect)
        cleared = live is None or not (live.stale or live.head.crashes)
        if cleared or time.monotonic() > self._probation_ends:
            self._suspect = ""
        return bool(self._suspect)

    async def _claim(self, limit: int, *, suspects: bool) -> list[Head]:
        # No room is reserved meanwhile: on a small server that would make every new turn queue.
        asked_at = time.monotonic()
        claiming = asyncio.ensure_future(
            self._quotas.claim(
                limit,
                suspects=suspects,
                rules=self._rules(),
                low_limit=self._leases.low_priority_room,
            )
        )
        try:
            heads = await asyncio.shield(claiming)
        except asyncio.CancelledError:
            # The server is stopping. What it claims now would wait out a lease, as after a crash.
            with contextlib.suppress(Refusal):
                await self._store.hand_back([head.root_id for head in await claiming])
            raise
        spare = heads[self._leases.room :]
        taken = heads[: len(heads) - len(spare)]
        self._leases.reserve(len(taken))
        try:
            for head in taken:
                await self._engine.take_claimed(head, asked_at)
        finally:
            self._leases.unreserve(len(taken))
        if spare:
            await self._store.hand_back([head.root_id for head in spare])
        return taken
