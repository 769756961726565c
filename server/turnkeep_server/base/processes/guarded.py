"""Runs a program so that nothing outlives it, and reads its output only when it is wanted."""

import asyncio
import contextlib
import os
import signal
import socket
from collections.abc import AsyncIterator
from dataclasses import dataclass
from typing import IO

from turnkeep_server.base.cancellation import despite_cancellation
from turnkeep_server.base.processes.launcher import Program, start_guardian

_READ_BYTES = 64 * 1024
_OUTPUT_BYTES = 1024 * 1024


class TooMuchOutput(Exception):
    pass


class Process:
    """A program that `running` has started."""

    stdin: asyncio.WriteTransport
    stdout: asyncio.StreamReader
    stderr: asyncio.StreamReader

    def __init__(self, program: Program) -> None:
        self.start_problem = ""  # Once it has ended: why it could not be run, if it could not.
        self._lifeline, theirs = socket.socketpair()
        self._lifeline.setblocking(False)
        with theirs, contextlib.ExitStack() as on_failure:
            on_failure.enter_context(self._lifeline)
            self._guardian = start_guardian(program, theirs.fileno())
            on_failure.pop_all()
        self._transports: list[asyncio.BaseTransport] = []
        self._status = asyncio.create_task(self._watch())

    def write(self, data: bytes) -> None:
        """Queues input without waiting, so a program that writes first cannot cause a deadlock."""
        if not self.stdin.is_closing():
            self.stdin.write(data)

    async def wait(self) -> int:
        """The exit status, or minus the signal, once the program and its descendants are gone."""
        return await asyncio.shield(self._status)

    async def kill(self) -> None:
        """Ends the program and its descendants: with SIGTERM, and after its grace with SIGKILL."""
        with contextlib.suppress(OSError):
            self._lifeline.shutdown(socket.SHUT_WR)
        await self.wait()

    async def _connect(self) -> None:
        loop = asyncio.get_running_loop()
        self.stdin, _ = await loop.connect_write_pipe(asyncio.Protocol, self._guardian.stdin)
        self._transports.append(self.stdin)
        self.stdout = await self._reader(self._guardian.stdout)
        self.stderr = await self._reader(self._guardian.stderr)

    async def _reader(self, pipe: IO[bytes] | None) -> asyncio.StreamReader:
        reader = asyncio.StreamReader(_READ_BYTES)
        transport, _ = await asyncio.get_running_loop().connect_read_pipe(
            lambda: asyncio.StreamReaderProtocol(reader), pipe
        )
        self._transports.append(transport)
        return reader

    async def _watch(self) -> int:
        report = b""
        with self._lifeline:
            while data := await asyncio.get_running_loop().sock_recv(self._lifeline, 256):
                report += data
        # This ends the group if the guardian was itself killed. Until the guardian is reaped, no
        # other group can have its id. macOS refuses to signal a group of zombies.
        with contextlib.suppress(ProcessLookupError, PermissionError):
            os.killpg(self._guardian.pid, signal.SIGKILL)
        own_status = self._guardian.wait()
        status, _, self.start_problem = report.decode(errors="replace").partition(" ")
        return int(status) if status else own_status

    async def _close(self) -> None:
        await self.kill()
        for transport in self._transports:
            transport.close()


@contextlib.asynccontextmanager
async def running(program: Program) -> AsyncIterator[Process]:
    """Runs the program during the block. None of its processes is left afterwards."""
    process = Process(program)
    try:
        await despite_cancellation(process._connect())
        yield process
    finally:
        await despite_cancellation(process._close())


async def lines(stream: asyncio.StreamReader, limit: int) -> AsyncIterator[bytes]:
    """Each line without its end. Holding over `limit` bytes of one is `TooMuchOutput`."""
    pending = bytearray()
    while data := await stream.read(_READ_BYTES):
        *ends, rest = data.split(b"\n")
        for end in ends:
            pending += end
            line, pending = bytes(pending), bytearray()
            yield line
        pending += rest
        if len(pending) > limit:
            raise TooMuchOutput
    if pending:
        yield bytes(pending)


@dataclass(frozen=True, slots=True)
class Output:
    status: int
    stdout: bytes
    stderr: str  # Only the end of what it wrote there.


async def run(program: Program, *, stdin: bytes = b"", limit: int = _OUTPUT_BYTES) -> Output:
    """Runs the program to its end. Over `limit` bytes of output is `TooMuchOutput`."""
    async with running(program) as process:
        process.write(stdin)
        process.stdin.close()
        stderr = asyncio.create_task(_end_of(process.stderr))
        try:
            stdout = bytearray()
            while data := await process.stdout.read(_READ_BYTES):
                stdout += data
                if len(stdout) > limit:
                    raise TooMuchOutput
            return Output(await process.wait(), bytes(stdout), await stderr)
        finally:
            stderr.cancel()


async def _end_of(stream: asyncio.StreamReader) -> str:
    end = b""
    while data := await stream.read(_READ_BYTES):
        end = (end + data)[-_READ_BYTES:]
    return end.decode(errors="replace").strip()
