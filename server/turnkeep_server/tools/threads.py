"""Where operators' code runs: never on the server's event loop, and never holding up its exit."""

import asyncio
import contextlib
import threading
from collections.abc import Awaitable, Callable
from concurrent.futures import Future
from typing import Any, TypeVar

from turnkeep_server.base.threads import DaemonThreads

T = TypeVar("T")

THREADS_PER_TOOL = 64
_UNWIND_SECONDS = 1


class ToolLoop:
    """The event loop of every async tool, so that they can share pools and clients."""

    def __init__(self) -> None:
        self._loop: asyncio.AbstractEventLoop | None = None
        self._tasks: dict[Future[Any], asyncio.Task[None]] = {}
        self._is_closed = False
        self._ended: Future[None] = Future()
        self._ended.set_running_or_notify_cancel()

    def submit(self, function: Callable[[], Awaitable[T]]) -> Future[T]:
        """Runs it with the caller's context variables. It must raise nothing."""
        if self._loop is None:
            self._loop = asyncio.new_event_loop()
            self._loop.set_default_executor(DaemonThreads("async tools", THREADS_PER_TOOL))
            threading.Thread(
                target=self._run, args=(self._loop,), name="async tools", daemon=True
            ).start()
        job: Future[T] = Future()
        self._loop.call_soon_threadsafe(self._begin, job, function)
        return job

    def interrupt(self, job: Future[Any]) -> None:
        """Cancels a job that has begun here."""
        if self._loop is not None and not self._is_closed:
            self._loop.call_soon_threadsafe(self._interrupt, job)

    async def close(self) -> None:
        if self._loop is not None and not self._is_closed:
            self._is_closed = True
            asyncio.run_coroutine_threadsafe(self._unwind(), self._loop)
            with contextlib.suppress(TimeoutError):
                await asyncio.wait_for(asyncio.wrap_future(self._ended), _UNWIND_SECONDS)

    def _run(self, loop: asyncio.AbstractEventLoop) -> None:
        while not self._ended.done():
            # A task that a tool started can throw these out of the loop.
            with contextlib.suppress(SystemExit, KeyboardInterrupt):
                loop.run_forever()
        loop.close()

    def _begin(self, job: Future[T], function: Callable[[], Awaitable[T]]) -> None:
        async def run() -> None:
            try:
                if job.set_running_or_notify_cancel():
                    job.set_result(await function())
            finally:
                del self._tasks[job]

        self._tasks[job] = asyncio.create_task(run())

    def _interrupt(self, job: Future[Any]) -> None:
        if task := self._tasks.get(job):
            task.cancel()

    async def _unwind(self) -> None:
        tasks = asyncio.all_tasks() - {asyncio.current_task()}
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)
        self._ended.set_result(None)
        asyncio.get_running_loop().stop()
