"""Where a child starts. It ties its life to the supervisor's, and is told what to run."""

import asyncio
import contextlib
import ctypes
import os
import signal
import socket
import sys

import uvloop

from turnkeep_server.api.grpc.event_loop import EventLoop
from turnkeep_server.cli.processes.link import Link, Prepare
from turnkeep_server.telemetry.logs import configure_logging

_PR_SET_PDEATHSIG = 1


def main() -> None:
    # A supervisor that died before this has closed the link, which also ends us.
    ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, ctypes.c_ulong(signal.SIGKILL))
    signal.signal(signal.SIGHUP, lambda *_: None)  # Only the supervisor reads the file.
    end = socket.socket(fileno=int(sys.argv[1]))
    os.set_inheritable(end.fileno(), False)
    with contextlib.suppress(asyncio.CancelledError):
        sys.exit(uvloop.run(_run(end), loop_factory=EventLoop))


async def _run(end: socket.socket) -> int:
    link = await Link.over(end)
    if not isinstance(plan := await link.receive(), Prepare):
        return 0
    configure_logging(plan.log_level, process=plan.number)
    # Only now, since `configure_logging` must be the first to import structlog.
    from turnkeep_server.cli.processes.supervised import SupervisedServer

    return await SupervisedServer(link).run(plan)


if __name__ == "__main__":
    main()
