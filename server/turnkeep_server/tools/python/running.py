"""Runs one of the operator's functions, plain or async, off the server's loop and against time."""

import asyncio
import contextvars
import inspect
from collections.abc import Awaitable, Callable
from concurrent.futures import Future
from typing import Any, TypeVar

from turnkeep_server.base.redaction import Redactor
from turnkeep_server.base.text import mended
from turnkeep_server.base.threads import DaemonThreads
from turnkeep_server.tools.threads import THREADS_PER_TOOL, ToolLoop

T = TypeVar("T")

_LOGGED_CHARACTERS = 32_000


class Stuck(Exception):
    """The function was not called, since calls that were given up on hold all of its threads."""


class Busy(Exception):
    """The function was not called, since its time ran out while it waited for a thread."""


class FunctionRunner:
    def __init__(self, name: str, is_async: bool, timeout: float, loop: ToolLoop) -> None:
        self.timeout = timeout
        self._is_async = is_async
        self._loop = loop
        self._threads = DaemonThreads(name, THREADS_PER_TOOL)
        self._stuck: set[Future[Any]] = set()  # Given up on, and still holding a thread.

    async def run(
        self,
        call: Callable[[], Any],
        returned: Callable[[object], T],
        raised: Callable[[BaseException], T],
    ) -> T:
        """All three run where the function does. Raises `Stuck`, `Busy` or `TimeoutError`."""

        def run_plain() -> T | Awaitable[Any]:
            try:
                value = call()
                return value if inspect.isawaitable(value) else returned(value)
            except BaseException as error:
                return raised(error)

        async def run_async(begin: Callable[[], Awaitable[Any]]) -> T:
            try:
                return returned(await begin())
            except BaseException as error:
                return raised(error)

        if len(self._stuck) >= THREADS_PER_TOOL:
            raise Stuck
        job: Future[Any]
        if self._is_async:
            job = self._loop.submit(lambda: run_async(call))
        else:
            job = self._threads.submit(contextvars.copy_context().run, run_plain)
        first = job
        try:
            async with asyncio.timeout(self.timeout):
                value = await asyncio.wrap_future(job)
                if inspect.isawaitable(value):  # An async function behind a plain decorator.
                    job = self._loop.submit(lambda: run_async(lambda: value))
                    await asyncio.wrap_future(job)
            outcome: T = job.result()
            return outcome
        except TimeoutError:
            if first.cancel():
                raise Busy from None
            raise
        finally:
            if not job.cancel() and not job.done():
                if self._is_async or job is not first:
                    self._loop.interrupt(job)
                else:
                    self._stuck.add(job)
                    job.add_done_callback(self._stuck.discard)

    def close(self) -> None:
        self._threads.shutdown()


def fit_for_log(trace: str, redact: Redactor) -> str:
    trace = redact(trace)
    if len(trace) > _LOGGED_CHARACTERS:
        trace = f"{trace[: _LOGGED_CHARACTERS // 2]}\n…\n{trace[-_LOGGED_CHARACTERS // 2 :]}"
    return mended(trace)
