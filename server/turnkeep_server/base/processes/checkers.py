"""Child processes for checks whose cost the caller chooses, with the owners taking turns.

Such a check may run for any time in code that cannot be interrupted, or that holds the GIL.
In a child the kernel sets the bounds. Children start on demand, and leave when idle.
"""

import asyncio
import atexit
import contextlib
import functools
import pickle
import signal
import threading
from concurrent.futures import ThreadPoolExecutor
from typing import Any
from weakref import WeakKeyDictionary

from turnkeep_server.base.owner import current_owner
from turnkeep_server.base.places import Places
from turnkeep_server.base.processes.launcher import Child, start_module


class Checkers:
    def __init__(self, module: str, at_once: int, for_each_owner: int) -> None:
        """`module` is run as a program, and calls `checker_main.answer_questions`."""
        self._children = _Children(module)
        self._threads = ThreadPoolExecutor(at_once, thread_name_prefix="checkers")
        self._new_places = functools.partial(Places, at_once, for_each_owner=for_each_owner)
        self._places: WeakKeyDictionary[asyncio.AbstractEventLoop, Places] = WeakKeyDictionary()

    async def ask(self, *question: object, cpu_seconds: float, if_too_expensive: object) -> Any:
        """The child's answer, unless it runs out of CPU time, memory or stack."""
        loop = asyncio.get_running_loop()
        places = self._places.setdefault(loop, self._new_places())
        owner = current_owner.get()
        with contextlib.ExitStack() as waiting:
            await waiting.enter_context(places.in_line(owner))
            ask = functools.partial(self._children.ask, may_take_spare=places.held_by(owner) == 1)
            answer = loop.run_in_executor(
                self._threads, ask, question, cpu_seconds, if_too_expensive
            )
            place = waiting.pop_all()

        # A caller who cancels does not stop the child, so its place is held to the end.
        answer.add_done_callback(lambda _: place.close())
        return await asyncio.shield(answer)


class _Children:
    """The pool of child processes. Its methods block, so they are called on threads."""

    def __init__(self, module: str) -> None:
        self._module = module
        self._idle: list[Child] = []
        self._lock = threading.Lock()
        atexit.register(self._close)

    def ask(
        self,
        question: tuple[object, ...],
        cpu_seconds: float,
        if_too_expensive: object,
        may_take_spare: bool,
    ) -> Any:
        process, is_retry = self._take(may_take_spare), False
        while True:
            assert process.stdin and process.stdout
            try:
                pickle.dump((cpu_seconds, question), process.stdin)
                process.stdin.flush()
                answer = pickle.load(process.stdout)
            except (BrokenPipeError, EOFError, pickle.UnpicklingError):
                status = _reap(process)
            else:
                self._put_back(process)
                return answer
            # Running out of memory or stack in native code aborts or faults.
            if -status in (signal.SIGPROF, signal.SIGABRT, signal.SIGSEGV):
                # The same owner's next check takes this one, and leaves the spare that is ready.
                self._put_back(self._start())
                return if_too_expensive
            if is_retry:
                raise RuntimeError(f"{self._module} exited with status {status}")
            process, is_retry = self._start(), True

    def _take(self, may_take_spare: bool) -> Child:
        """Leaves a spare, so that another owner need not wait for a child to start."""
        with self._lock:
            for gone in [each for each in self._idle if each.poll() is not None]:
                self._idle.remove(gone)
                _reap(gone)
            if len(self._idle) < 2 and not may_take_spare:
                return self._start()
            while len(self._idle) < 2:
                self._idle.insert(0, self._start())
            return self._idle.pop()

    def _put_back(self, process: Child) -> None:
        with self._lock:
            self._idle.append(process)

    def _start(self) -> Child:
        return start_module(self._module)

    def _close(self) -> None:
        for process in self._idle:
            process.kill()
            _reap(process)


def _reap(process: Child) -> int:
    with contextlib.suppress(BrokenPipeError), process:
        pass
    return process.returncode
