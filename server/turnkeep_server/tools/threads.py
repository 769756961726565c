"""Where operators' code runs: never on the server's event loop, and never holding up its exit."""

import asyncio
import contextlib
import functools
import threading
from collections import OrderedDict
from collections.abc import Awaitable, Callable
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any, ParamSpec, TypeVar

P = ParamSpec("P")
T = TypeVar("T")

THREADS_PER_TOOL = 64
_IDLE_SECONDS = 30
_UNWIND_SECONDS = 1


class DaemonThreads(ThreadPoolExecutor):
    """A pool whose hung threads do not hold up the exit. asyncio accepts only a subclass."""

    def __init__(self, name: str, limit: int = THREADS_PER_TOOL) -> None:
        super().__init__(limit)
        self._name = name
        self._limit = limit
        self._changed = threading.Condition()
        self._waiting: OrderedDict[Future[Any], Callable[[], Any]] = OrderedDict()
        self._alive = 0
        self._busy = 0
        self._is_closed = False

    def submit(self, fn: Callable[P, T], /, *args: P.args, **kwargs: P.kwargs) -> Future[T]:
        job: Future[T] = Future()
        job.add_done_callback(self._forget)
        with self._changed:
            if self._busy + len(self._waiting) >= self._alive < self._limit:
                threading.Thread(target=self._work, name=self._name, daemon=True).start()
                self._alive += 1
            self._waiting[job] = functools.partial(fn, *args, **kwargs)
            self._changed.notify()
        return job

    def shutdown(self, wait: bool = True, *, cancel_futures: bool = False) -> None:
        """Lets each thread end once it is idle. Never waits."""
        with self._changed:
            self._is_closed = True
            self._changed.notify_all()

    def _forget(self, job: Future[Any]) -> None:
        with self._changed:
            self._waiting.pop(job, None)

    def _work(self) -> None:
        while self._run_next():
            with self._changed:
                self._busy -= 1

    def _run_next(self) -> bool:
        with self._changed:
            self._changed.wait_for(lambda: self._waiting or self._is_closed, _IDLE_SECONDS)
            if not self._waiting:
                self._alive -= 1
                return False
            job, function = self._waiting.popitem(last=False)
            self._busy += 1
        if job.set_running_or_notify_cancel():
            try:
                job.set_result(function())
            except BaseException as error:
                job.set_exception(error)
        return True


async def in_thread(function: Callable[..., T], *arguments: object) -> T:
    """Like `asyncio.to_thread`, for something that may never return."""
    threads = DaemonThreads(function.__name__, 1)
    job = threads.submit(function, *arguments)
    threads.shutdown()
    return await asyncio.wrap_future(job)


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
            self._loop.set_default_executor(DaemonThreads("async tools"))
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
