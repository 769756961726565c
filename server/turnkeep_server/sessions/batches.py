"""Gathers the events that are ready for one reader, so that they can share a response."""

import time
from collections.abc import Awaitable, Callable

from turnkeep import v1
from turnkeep_server.base.limits import BATCH_BYTES

SendBatch = Callable[[list[v1.Event]], Awaitable[None]]


class Batch:
    def __init__(self, send: SendBatch) -> None:
        self._send = send
        self._size = 0
        self.events: list[v1.Event] = []
        self.last_sent = time.monotonic()

    async def add(self, event: v1.Event) -> None:
        # Measuring an event costs as much as encoding it, and most are alone.
        if self.events:
            self._size = (self._size or self.events[0].ByteSize()) + event.ByteSize()
            if self._size > BATCH_BYTES:
                await self.send()
        self.events.append(event)

    def send(self) -> Awaitable[None]:
        events, self.events, self._size = self.events, [], 0
        self.last_sent = time.monotonic()
        return self._send(events)
