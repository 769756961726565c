"""Tasks that outlive the call that started them."""

import asyncio
from collections.abc import Coroutine
from typing import Any, TypeVar

import structlog

from turnkeep_server.base.errors import Refusal
from turnkeep_server.store.store import Conflict

T = TypeVar("T")
log = structlog.get_logger()


class Background:
    def __init__(self) -> None:
        self._tasks: set[asyncio.Task[Any]] = set()

    def spawn(self, coroutine: Coroutine[Any, Any, T]) -> asyncio.Task[T]:
        task = asyncio.create_task(coroutine)
        self._tasks.add(task)
        task.add_done_callback(self._finished)
        return task

    async def shielded(self, coroutine: Coroutine[Any, Any, T]) -> T:
        """Runs to its end even if the caller is cancelled."""
        task = self.spawn(coroutine)
        await asyncio.wait([task])
        return task.result()

    async def close(self) -> None:
        while self._tasks:
            for task in self._tasks:
                task.cancel()
            await asyncio.wait(self._tasks)

    def _finished(self, task: asyncio.Task[Any]) -> None:
        self._tasks.discard(task)
        error = None if task.cancelled() else task.exception()
        if error is not None and not isinstance(error, Refusal | Conflict):
            log.error("a task failed", exc_info=error)
