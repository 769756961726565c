"""Tells the workers' queues that are being polled when to look in the store again."""

import asyncio
from collections.abc import Iterator
from contextlib import contextmanager

from turnkeep_server.engine.commits import Committed


class QueueNotices:
    def __init__(self) -> None:
        self._listeners: dict[tuple[str, str], asyncio.Event] = {}

    @contextmanager
    def listening(self, owner: str, queue: str, notice: asyncio.Event) -> Iterator[None]:
        self._listeners[owner, queue] = notice
        try:
            yield
        finally:
            del self._listeners[owner, queue]

    def committed(self, committed: Committed) -> None:
        commit = committed.commit
        for call in commit.queued_calls or ():
            if not call.taken and (notice := self._listeners.get((commit.head.owner, call.queue))):
                notice.set()

    def notify_all(self) -> None:
        for notice in self._listeners.values():
            notice.set()
