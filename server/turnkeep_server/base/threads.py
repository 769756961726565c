"""Threads for code that may never return, which must not hold up the server's exit."""

import asyncio
import functools
import threading
from collections import OrderedDict
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any, ParamSpec, TypeVar

P = ParamSpec("P")
T = TypeVar("T")

_IDLE_SECONDS = 30


class DaemonThreads(ThreadPoolExecutor):
    """A pool whose hung threads do not hold up the exit. asyncio accepts only a subclass."""

    def __init__(self, name: str, limit: int) -> None:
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
