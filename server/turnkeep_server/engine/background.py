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
        # Each with the future on which its caller waits, if one does.
        self._tasks: dict[asyncio.Task[Any], asyncio.Future[None] | None] = {}

    def spawn(self, coroutine: Coroutine[Any, Any, T]) -> asyncio.Task[T]:
        task = asyncio.get_running_loop().create_task(coroutine)
        self._tasks[task] = None
        task.add_done_callback(self._finished)
        return task

    async def shielded(self, coroutine: Coroutine[Any, Any, T]) -> T:
        """Runs to its end even if the caller is cancelled."""
        task = self.spawn(coroutine)
        ended = self._tasks[task] = task.get_loop().create_future()
        await ended
        return task.result()

    async def close(self) -> None:
        while self._tasks:
            for task in self._tasks:
                task.cancel()
            await asyncio.wait(self._tasks)

    def _finished(self, task: asyncio.Task[Any]) -> None:
        if (ended := self._tasks.pop(task)) is not None and not ended.done():
            ended.set_result(None)
        error = None if task.cancelled() else task.exception()
        if error is not None and not isinstance(error, Refusal | Conflict):
            log.error("a task failed", exc_info=error)
