"""Servers that are forked from a process which has only imported their code.

Each is a process of its own, and starts as `turnkeep serve` does. In a long run, importing the code
again after every kill would take a fifth of the CPU.
"""

import asyncio
import multiprocessing
import os
import socket
import sys

from tests.support.servers import Process
from turnkeep_server.cli.main import main

_forks = multiprocessing.get_context("forkserver")
_forks.set_forkserver_preload(
    [
        __name__,
        "tests.faults.chaos.report",
        "tests.faults.chaos.run",
        "turnkeep_server.cli.serve",
        "turnkeep_server.store.postgres.store",
    ]
)


class ForkedServer(Process):
    async def _spawn(self, arguments):
        ours, theirs = socket.socketpair()
        with theirs:
            child = _forks.Process(
                target=_serve, args=(arguments, self._folder, self.environ, theirs)
            )
            await asyncio.to_thread(child.start)
        return _Child(child, *await asyncio.open_connection(sock=ours, limit=1 << 24))


class _Child:
    """As much of asyncio's process as `Process` uses."""

    def __init__(self, child, stderr, unused_writer):
        self.stderr, self._writer, self._child = stderr, unused_writer, child
        self._ended = asyncio.Event()
        asyncio.get_running_loop().add_reader(child.sentinel, self._on_exit)

    def _on_exit(self):
        asyncio.get_running_loop().remove_reader(self._child.sentinel)
        self._child.join()
        self._ended.set()

    def send_signal(self, number):
        if not self._ended.is_set():
            os.kill(self._child.pid, number)

    async def wait(self):
        await self._ended.wait()
        return self._child.exitcode


def _serve(arguments, folder, environ, stderr):
    os.dup2(stderr.fileno(), sys.stderr.fileno())
    os.set_blocking(sys.stderr.fileno(), True)
    os.chdir(folder)
    os.environ.clear()
    os.environ.update(environ)
    sys.argv[1:] = arguments
    main()
