"""Runs a program under the guardian, with pipes that are read only as fast as they are wanted."""

import asyncio
import contextlib
import os
import signal
import socket
import subprocess
import sys
from collections.abc import AsyncIterator, Coroutine, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any, TypeVar

from turnkeep_server.core.limits import KIB, MIB

T = TypeVar("T")

LINE_BYTES = 64 * MIB  # Above a request's 32 MiB in base64, which some CLIs echo.
GRACE_SECONDS = 1.0  # Between SIGTERM and SIGKILL.
_READ_BYTES = 64 * KIB


class TooMuchOutput(Exception):
    pass


class Process:
    stdout: asyncio.StreamReader
    stderr: asyncio.StreamReader
    _stdin: asyncio.WriteTransport

    def __init__(
        self, command: Sequence[str], cwd: Path, environ: Mapping[str, str], grace: float
    ) -> None:
        self._lifeline, theirs = socket.socketpair()
        self._lifeline.setblocking(False)
        guardian = str(Path(__file__).with_name("guardian.py"))
        with theirs, contextlib.ExitStack() as on_failure:
            on_failure.enter_context(self._lifeline)
            # Popen uses vfork, where the event loop's own call would fork and set off gRPC's
            # handlers.
            self._guardian = subprocess.Popen(
                [sys.executable, "-I", "-S", guardian, str(theirs.fileno()), str(grace), *command],
                cwd=cwd,
                env=environ,
                bufsize=0,
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=subprocess.PIPE,
                pass_fds=[theirs.fileno()],
                start_new_session=True,
            )
            on_failure.pop_all()
        self._transports: list[asyncio.BaseTransport] = []
        self._status = asyncio.create_task(self._watch())

    def write(self, data: bytes) -> None:
        """Never waits, so a program that writes before it reads cannot cause a deadlock."""
        if not self._stdin.is_closing():
            self._stdin.write(data)

    def close_stdin(self) -> None:
        self._stdin.close()

    async def wait(self) -> int:
        """The exit status, or minus the signal, once the program and its descendants are gone."""
        return await asyncio.shield(self._status)

    async def kill(self) -> None:
        with contextlib.suppress(OSError):
            self._lifeline.shutdown(socket.SHUT_WR)
        await self.wait()

    async def _connect(self) -> None:
        loop = asyncio.get_running_loop()
        self._stdin, _ = await loop.connect_write_pipe(asyncio.Protocol, self._guardian.stdin)
        self._transports.append(self._stdin)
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
            while data := await asyncio.get_running_loop().sock_recv(self._lifeline, 16):
                report += data
        # In case the guardian was itself killed. Until it is reaped, its id is nobody else's.
        with contextlib.suppress(ProcessLookupError, PermissionError):
            os.killpg(self._guardian.pid, signal.SIGKILL)
        own_status = self._guardian.wait()
        return int(report) if report else own_status

    async def _close(self) -> None:
        await self.kill()
        for transport in self._transports:
            transport.close()


@contextlib.asynccontextmanager
async def running(
    command: Sequence[str], cwd: Path, environ: Mapping[str, str], grace: float = GRACE_SECONDS
) -> AsyncIterator[Process]:
    """`command` starts with an absolute path. No process is left after the block."""
    process = Process(command, cwd, environ, grace)
    try:
        await despite_cancellation(process._connect())
        yield process
    finally:
        await despite_cancellation(process._close())


async def despite_cancellation(work: Coroutine[Any, Any, T]) -> T:
    """Finishes `work`, and only then raises a cancellation that came meanwhile."""
    task = asyncio.create_task(work)
    cancelled = None
    while not task.done():
        try:
            await asyncio.wait([task])
        except asyncio.CancelledError as error:
            cancelled = error
    if cancelled:
        raise cancelled from task.exception()
    return task.result()


async def lines(stream: asyncio.StreamReader) -> AsyncIterator[str]:
    pending = bytearray()
    while data := await stream.read(_READ_BYTES):
        *ends, rest = data.split(b"\n")
        for end in ends:
            pending += end
            line, pending = pending.decode(errors="replace"), bytearray()
            yield line
        pending += rest
        if len(pending) > LINE_BYTES:
            raise TooMuchOutput
    if pending:
        yield pending.decode(errors="replace")


@dataclass(frozen=True, slots=True)
class Output:
    status: int
    stdout: bytes
    stderr: str  # Its end.


async def run(
    command: Sequence[str],
    cwd: Path,
    environ: Mapping[str, str],
    *,
    stdin: bytes = b"",
    limit: int = MIB,
) -> Output:
    async with running(command, cwd, environ) as process:
        process.write(stdin)
        process.close_stdin()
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
