"""uvloop, mended for `grpc.aio` under load.

gRPC's poller thread writes a byte to a socket for each operation that ends, but the loop reads one
byte a round. Under load the socket fills, the poller blocks, and a new call waits a round for each
write that is ahead of it: seconds, with a thousand streams. And on a single core, the poller would
interrupt the loop after every write.
"""

import contextlib
import os
import socket
import sys
import threading
from collections.abc import Callable
from typing import Any, TypeVarTuple

import uvloop

Arguments = TypeVarTuple("Arguments")

_SOCKET_BYTES = 4096  # More than the socket holds, since each byte is a packet of its own.


class EventLoop(uvloop.Loop):
    def add_reader(self, fd: Any, callback: Callable[[*Arguments], Any], *args: *Arguments) -> None:
        owner = getattr(getattr(callback, "func", None), "__self__", None)
        if type(owner).__name__ == "PollerCompletionQueue":
            super().add_reader(fd, _after_emptying, fd, callback)
            _let_the_poller_wait()
        else:
            super().add_reader(fd, callback, *args)


def _after_emptying(signals: socket.socket, handle_all: Callable[..., object]) -> None:
    """The poller queues each operation before it writes its byte, so none is missed."""
    try:  # noqa: SIM105 (this runs for every message)
        signals.recv(_SOCKET_BYTES)
    except BlockingIOError:
        pass
    handle_all()


def _let_the_poller_wait() -> None:
    """A batch thread takes an idle core at once, but does not push another off its own."""
    for thread in threading.enumerate():
        if sys.platform == "linux" and thread.native_id and "_poll_wrapper" in thread.name:
            with contextlib.suppress(OSError):  # A sandbox may forbid it.
                os.sched_setscheduler(thread.native_id, os.SCHED_BATCH, os.sched_param(0))
