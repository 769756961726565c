"""Fires schedules when they are due. It never polls: the engine's scheduler tells it when."""

import asyncio
import math

from turnkeep_server.base.limits import SECOND
from turnkeep_server.base.owner import current_owner
from turnkeep_server.delivery.schedules.firing import Firing
from turnkeep_server.delivery.waiting import nap, outlasting_failure
from turnkeep_server.engine.background import Background
from turnkeep_server.engine.leases import Leases
from turnkeep_server.store.store import Store

# Owners take turns, a batch each, so that one's thousands at midnight hold up no other's.
OWNERS_AT_ONCE = 8
BATCH = 16
GATHER_SECONDS = 0.1  # Between looks for owners, since each reads all that is due.
_HORIZON = 3 * SECOND  # The scheduler will tell of a later time again before it comes.


class Timer:
    def __init__(
        self, store: Store, leases: Leases, firing: Firing, background: Background
    ) -> None:
        self._store = store
        self._leases = leases
        self._firing = firing
        self._background = background
        self._planned = math.inf
        self._rung = asyncio.Event()
        self._served: set[str] = set()  # The owners that have a task.
        self._places = asyncio.Semaphore(OWNERS_AT_ONCE)

    def expect(self, time: int | None) -> None:
        if time is not None and time < min(self._planned, self._store.now() + _HORIZON):
            self._planned = time
            self._rung.set()

    async def run(self) -> None:
        while not self._leases.is_draining:
            self._rung.clear()
            if self._planned == math.inf:
                await self._rung.wait()
            elif (early := self._planned - self._store.now()) > 0:
                await nap(self._rung, early / SECOND)
            else:
                self._planned = math.inf
                async with outlasting_failure("could not find the schedules that are due"):
                    await self._serve_owners()
                await asyncio.sleep(GATHER_SECONDS)

    async def _serve_owners(self) -> None:
        for owner in set(await self._store.schedules.owners_due(self._store.now())) - self._served:
            self._served.add(owner)
            self._background.spawn(self._serve(owner))

    async def _serve(self, owner: str) -> None:
        current_owner.set(owner)
        try:
            async with outlasting_failure("could not fire schedules"):
                while await self._fire_batch(owner):
                    pass
                self.expect((await self._store.wake_times()).schedules)
        finally:
            self._served.remove(owner)

    async def _fire_batch(self, owner: str) -> bool:
        """False if none was due."""
        async with self._places:
            if self._leases.is_draining:
                return False
            due = await self._store.schedules.due(owner, self._store.now(), BATCH)
            ends = await asyncio.gather(*map(self._firing.fire, due), return_exceptions=True)
        if failure := next(filter(None, ends), None):
            raise failure
        return bool(due)
