"""Starts, meters and ends the benchmark's processes. It needs Linux."""

import asyncio
import contextlib
import os
import socket
import subprocess
import time

import psutil


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


def cpu_ms(pid):
    """Of that process and its descendants, living or dead."""
    seconds = 0.0
    for process in _family(pid):
        with contextlib.suppress(psutil.Error, OSError):
            times = process.cpu_times()
            # Linux's clock id for a process's CPU time; /proc counts only ticks of 10 ms.
            own = time.clock_gettime(~process.pid << 3 | 2)
            seconds += own + times.children_user + times.children_system
    return seconds * 1000


def pin(pid, cores):
    """Holds each thread of that process to those cores. What they start later inherits it."""
    for thread in psutil.Process(pid).threads():
        with contextlib.suppress(ProcessLookupError):
            os.sched_setaffinity(thread.id, cores)


def _family(pid):
    root = psutil.Process(pid)
    return [root, *root.children(recursive=True)]


class Process:
    """A program that listens on a port of loopback, with its descendants."""

    def __init__(self, command, port, log, environ):
        self.address = f"127.0.0.1:{port}"
        self._port, self._log = port, log
        self.launched = time.monotonic()
        with log.open("ab") as output:
            self._popen = subprocess.Popen(
                command,
                cwd=environ["HOME"],
                env=environ,
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
            )
        self.pid = self._popen.pid

    async def listening(self):
        while self._popen.poll() is None:
            with contextlib.suppress(OSError):
                _, writer = await asyncio.open_connection("127.0.0.1", self._port)
                writer.close()
                return
            await asyncio.sleep(0.01)
        raise RuntimeError(f"it exited; {self._log} ends with:\n{self._log.read_text()[-2000:]}")

    def rss_mib(self):
        return self._total(lambda process: process.memory_info().rss) / 2**20

    def descriptors(self):
        return self._total(psutil.Process.num_fds)

    def _total(self, measure):
        total = 0
        for process in _family(self.pid):
            with contextlib.suppress(psutil.NoSuchProcess):
                total += measure(process)
        return total

    def terminate(self):
        self._popen.terminate()

    async def exited(self):
        await asyncio.to_thread(self._popen.wait)

    def kill(self):
        if self._popen.poll() is None:
            for process in _family(self.pid):
                with contextlib.suppress(psutil.NoSuchProcess):
                    process.kill()
            self._popen.wait()
