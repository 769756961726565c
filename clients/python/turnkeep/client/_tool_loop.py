"""The event loop on which a blocking client runs its caller's `async` functions."""

import asyncio
import threading
from collections.abc import Awaitable
from concurrent.futures import Future
from contextlib import suppress


class ToolLoop:
    """One loop for all calls, so that what one opens the next can use. It starts when needed."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._closed = asyncio.Event()
        self._loop: asyncio.AbstractEventLoop | None = None
        self._thread = threading.Thread(target=self._serve, name="turnkeep-loop", daemon=True)

    @property
    def is_current(self) -> bool:
        return threading.current_thread() is self._thread

    def run(self, awaitable: Awaitable[object]) -> object:
        """Waits for it, from any other thread."""
        outcome: Future[object] = Future()

        async def settle() -> None:
            try:
                outcome.set_result(await awaitable)
            except BaseException as error:  # In a task, `SystemExit` would stop the loop.
                outcome.set_exception(error)

        with self._lock:
            if self._loop is None:
                self._loop = asyncio.new_event_loop()
                self._thread.start()
            running = asyncio.run_coroutine_threadsafe(settle(), self._loop)
        try:
            return outcome.result()
        except KeyboardInterrupt:
            running.cancel()
            raise

    def close(self) -> None:
        """Cancels the tasks that the functions left behind, and waits for them."""
        with self._lock:
            if self._loop is None:
                return
            with suppress(RuntimeError):  # It is closed already.
                self._loop.call_soon_threadsafe(self._closed.set)
        if not self.is_current:
            self._thread.join()

    def _serve(self) -> None:
        loop = self._loop
        assert loop is not None
        with asyncio.Runner(loop_factory=lambda: loop) as runner:
            while not self._closed.is_set():
                with suppress(SystemExit, KeyboardInterrupt):  # From a task that a tool started.
                    runner.run(self._closed.wait())
