"""Wakes the scheduler sooner than it had planned."""

import asyncio
import contextlib
import math

from turnkeep_server.engine.commits import Committed


class Alarm:
    def __init__(self) -> None:
        self._rung = asyncio.Event()
        self._planned: float = (
            math.inf
        )  # When the scheduler will look anyway, by the store's clock.
        self._wants_room = self._room_was_made = False

    def ring(self) -> None:
        self._rung.set()

    def committed(self, committed: Committed) -> None:
        wake_time = committed.commit.wake_time
        if wake_time is not None and wake_time < self._planned:
            self.ring()

    def room_made(self) -> None:
        self._room_was_made = True
        if self._wants_room:
            self.ring()

    def reset(self) -> None:
        """Called before the scheduler looks, so that nothing which happens meanwhile is missed."""
        self._rung.clear()
        self._planned, self._wants_room, self._room_was_made = math.inf, False, False

    async def sleep(self, seconds: float, until: float, *, wants_room: bool) -> None:
        self._planned, self._wants_room = until, wants_room
        if not (wants_room and self._room_was_made):
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(seconds):
                    await self._rung.wait()
