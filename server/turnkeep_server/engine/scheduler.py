"""Claims trees that are due: queued for capacity, past a deadline, or left by a dead server."""

import asyncio
import contextlib
import math
import time

import structlog

from turnkeep_server.base import limits
from turnkeep_server.base.errors import Refusal
from turnkeep_server.engine.engine import Engine
from turnkeep_server.store.rows import ClaimRules, Head

log = structlog.get_logger()

BATCH = 64
POLL_SECONDS = 1.0
PASSED_OVER_SECONDS = 0.1
SHORTEST_NAP_SECONDS = 0.005
OUTAGE_POLL_SECONDS = 0.25
# Long enough for every replica to renew its leases once the database is back.
AFTER_OUTAGE_SECONDS = 2.0
PROBATION_SECONDS = 60.0
TIDY_SECONDS = 3600.0


class Scheduler:
    def __init__(self, engine: Engine, rules: ClaimRules) -> None:
        self._rules = rules
        self._passed_over = False  # Trees are due that the rules keep from this server.
        self._engine = engine
        self._store = engine.store
        self._woken = asyncio.Event()
        self._planned: float = math.inf
        self._suspect = ""
        self._probation_ends = 0.0
        self._tidied = -math.inf
        engine.leases.on_drop = self._room_made

    def wake(self) -> None:
        self._woken.set()

    def expect(self, wake_time: int) -> None:
        if wake_time < self._planned:
            self.wake()

    async def run(self) -> None:
        while not self._engine.leases.draining:
            self._woken.clear()
            self._planned = math.inf
            try:
                nap = await self._pass()
            except Refusal:
                await self._outlast_outage()
                continue
            except Exception:
                log.exception("could not claim work")
                nap = POLL_SECONDS
            self._planned = self._store.now() + nap * limits.SECOND
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(nap):
                    await self._woken.wait()

    async def _outlast_outage(self) -> None:
        """Leases run out while the database is away, though their holders are alive and well."""
        cluster = self._store.cluster
        while cluster is not None:
            await asyncio.sleep(OUTAGE_POLL_SECONDS)
            try:
                await self._store.next_wake_time()
            except Refusal:
                continue
            except Exception:
                log.exception("could not claim work")
            break
        await asyncio.sleep(
            min(AFTER_OUTAGE_SECONDS, cluster.lease_seconds if cluster else math.inf)
        )

    def _room_made(self) -> None:
        if self._engine.leases.backlog or self._passed_over or self._suspect:
            self.wake()

    async def _pass(self) -> float:
        """Returns how long the next pass can wait."""
        if time.monotonic() > self._tidied + TIDY_SECONDS:
            await self._store.forget_receipts(self._store.now() - limits.RELEASED_REQUEST_MEMORY)
            self._tidied = time.monotonic()
        leases = self._engine.leases
        if leases.room and not self._on_probation():
            for head in await self._claim(1, suspects=True):
                self._suspect = head.root_id
                self._probation_ends = time.monotonic() + PROBATION_SECONDS
        wanted, began = min(leases.room, BATCH), self._store.now()
        if wanted and len(await self._claim(wanted, suspects=False)) == wanted:
            return 0
        leases.backlog = not leases.room
        wake_time = None if leases.backlog else await self._store.next_wake_time()
        self._passed_over = wake_time is not None and wake_time < began
        if wake_time is None or self._passed_over:
            return PASSED_OVER_SECONDS if self._passed_over else POLL_SECONDS
        nap = (wake_time - self._store.now()) / limits.SECOND
        return min(max(nap, SHORTEST_NAP_SECONDS), POLL_SECONDS)

    def _on_probation(self) -> bool:
        """Trees that were there at several crashes run one at a time, to find the guilty one."""
        live = self._engine.leases.held.get(self._suspect)
        cleared = live is None or not (live.stale or live.head.crashes)
        if cleared or time.monotonic() > self._probation_ends:
            self._suspect = ""
        return bool(self._suspect)

    async def _claim(self, limit: int, *, suspects: bool) -> list[Head]:
        # No room is reserved meanwhile: on a small server that would make every new turn queue.
        asked_at = time.monotonic()
        claiming = asyncio.ensure_future(
            self._engine.quotas.claim(limit, suspects=suspects, rules=self._rules)
        )
        try:
            heads = await asyncio.shield(claiming)
        except asyncio.CancelledError:
            # The server is stopping. What it claims now would wait out a lease, as after a crash.
            with contextlib.suppress(Refusal):
                await self._store.hand_back([head.root_id for head in await claiming])
            raise
        spare = heads[self._engine.leases.room :]
        taken = heads[: len(heads) - len(spare)]
        with self._engine.leases.reserving(len(taken)):
            for head in taken:
                await self._engine.take_claimed(head, asked_at)
        if spare:
            await self._store.hand_back([head.root_id for head in spare])
        return taken
