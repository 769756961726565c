"""Puts questions to `schemas_checker` processes, which start on demand and leave when idle."""

import asyncio
import atexit
import contextlib
import functools
import pickle
import queue
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

TOO_EXPENSIVE = "too expensive to check: simplify the schema's patterns and references"

_PROCESSES = 2
_BASE_CPU_SECONDS = 1
_CPU_SECONDS_PER_CHARACTER = 10 / 2**20
_MAX_CPU_SECONDS = 20


@dataclass(frozen=True, slots=True)
class Question:
    schema_text: str
    json_text: str | None = None  # Unset asks about the schema itself.
    for_arguments: bool = False

    @property
    def cpu_seconds(self) -> float:
        size = len(self.schema_text) + len(self.json_text or "")
        return min(_BASE_CPU_SECONDS + size * _CPU_SECONDS_PER_CHARACTER, _MAX_CPU_SECONDS)


async def ask(question: Question) -> str | None:
    """What is wrong, if anything."""
    checkers = _checkers()
    return await asyncio.wrap_future(checkers.threads.submit(checkers.ask, question))


class _Checkers:
    def __init__(self) -> None:
        self.threads = ThreadPoolExecutor(_PROCESSES, thread_name_prefix="schemas")
        self._idle: queue.LifoQueue[subprocess.Popen[bytes]] = queue.LifoQueue()
        atexit.register(self._close)

    def ask(self, question: Question) -> str | None:
        while True:
            try:
                process, is_new = self._idle.get_nowait(), False
            except queue.Empty:
                process, is_new = _start(), True
            assert process.stdin and process.stdout
            try:
                pickle.dump(question, process.stdin)
                process.stdin.flush()
                answer: str | None = pickle.load(process.stdout)
            except (BrokenPipeError, EOFError, pickle.UnpicklingError):
                status = _reap(process)
            else:
                self._idle.put(process)
                return answer
            # Running out of memory or stack in native code aborts or faults.
            if -status in (signal.SIGPROF, signal.SIGABRT, signal.SIGSEGV):
                return TOO_EXPENSIVE
            if is_new:
                raise RuntimeError(f"the schema checker exited with status {status}")

    def _close(self) -> None:
        while not self._idle.empty():
            process = self._idle.get()
            process.kill()
            _reap(process)


@functools.cache
def _checkers() -> _Checkers:
    return _Checkers()


def _start() -> subprocess.Popen[bytes]:
    return subprocess.Popen(
        [sys.executable, "-P", "-m", "turnkeep_server.tools.schemas_checker"],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=subprocess.DEVNULL,
        start_new_session=True,  # Ctrl-C is for the server, which may still be draining.
    )


def _reap(process: subprocess.Popen[bytes]) -> int:
    with contextlib.suppress(BrokenPipeError), process:
        pass
    return process.returncode
