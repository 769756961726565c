"""The child's side of `checkers`. It imports little, so that a child starts quickly."""

import contextlib
import pickle
import resource
import select
import signal
import sys
from collections.abc import Callable

_IDLE_SECONDS = 60


def answer_questions(answer: Callable[..., object], memory_bytes: int) -> None:
    """Returns when the server has gone, or has asked nothing for a while."""
    with contextlib.suppress(ValueError):  # macOS refuses, as does a lower limit already set.
        resource.setrlimit(resource.RLIMIT_AS, (memory_bytes, memory_bytes))
    with contextlib.suppress(EOFError):
        while select.select([sys.stdin], [], [], _IDLE_SECONDS)[0]:
            cpu_seconds, question = pickle.load(sys.stdin.buffer)
            signal.setitimer(signal.ITIMER_PROF, cpu_seconds)
            pickle.dump(answer(*question), sys.stdout.buffer)
            signal.setitimer(signal.ITIMER_PROF, 0)
            sys.stdout.buffer.flush()
            del question
