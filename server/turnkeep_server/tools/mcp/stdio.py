"""Runs an MCP server as a child process.

The `mcp` package's own transport forks the server under uvloop, which runs gRPC's fork handlers,
reads lines of any length, and leaves grandchildren behind.
"""

import asyncio
import contextlib
import os
import signal
import subprocess
from collections.abc import AsyncIterator, Callable, Mapping
from typing import IO

import anyio
import structlog
from anyio.streams.memory import MemoryObjectReceiveStream, MemoryObjectSendStream
from mcp.shared.message import SessionMessage
from mcp.types import jsonrpc_message_adapter

from turnkeep_server.config.schema import McpConfig
from turnkeep_server.core.errors import SetupError, quoted
from turnkeep_server.core.limits import MIB
from turnkeep_server.tools.mcp.wire import MESSAGE_BYTES, without_strays
from turnkeep_server.tools.redaction import Redactor
from turnkeep_server.tools.threads import in_thread

Streams = tuple[
    MemoryObjectReceiveStream[SessionMessage | Exception], MemoryObjectSendStream[SessionMessage]
]

_INHERITED = ("PATH", "HOME", "LANG", "TMPDIR")
_LOGGED_CHARACTERS = 2000
_GRACE_SECONDS = 1
# Leads the server's process group, and ends it if we are killed, since that closes its input.
_WARDEN = f"trap '' TERM; read -r _; kill -TERM 0; sleep {_GRACE_SECONDS}; kill -KILL 0"


class StdioTransport:
    def __init__(
        self, name: str, config: McpConfig, environ: Mapping[str, str], redact: Redactor
    ) -> None:
        for variable in config.pass_env:
            if variable not in environ:
                raise SetupError(f"mcp.{name}.pass_env: the variable {variable} is not set")
        passed = {
            each: environ[each] for each in (*_INHERITED, *config.pass_env) if each in environ
        }
        self._environ = passed | config.env
        self._command = config.command or []
        self._folder = config.folder
        self._name = name
        self._redact = redact

    @contextlib.asynccontextmanager
    async def open(self, on_lost: Callable[[str], None]) -> AsyncIterator[Streams]:
        async with contextlib.AsyncExitStack() as stack:
            warden = _start_warden()
            stack.callback(_end_group, warden)
            process = self._start(warden.pid)
            exited = asyncio.create_task(in_thread(process.wait))
            assert process.stdin and process.stdout and process.stderr
            with anyio.CancelScope(shield=True):
                output = await _reader(process.stdout, MESSAGE_BYTES, stack)
                errors = await _reader(process.stderr, MIB, stack)
                loop = asyncio.get_running_loop()
                stdin, _ = await loop.connect_write_pipe(asyncio.Protocol, process.stdin)
            stack.callback(stdin.close)

            to_client, incoming = anyio.create_memory_object_stream[SessionMessage | Exception]()
            outgoing, from_client = anyio.create_memory_object_stream[SessionMessage]()
            for stream in (to_client, incoming, outgoing, from_client):
                stack.callback(stream.close)
            reading = asyncio.create_task(self._read(output, to_client))
            writing = asyncio.create_task(_write(from_client, stdin))

            async def watch() -> None:
                await asyncio.wait([reading, writing, exited], return_when=asyncio.FIRST_COMPLETED)
                if exited.done():  # Its last answer may be in a pipe that a grandchild keeps open.
                    on_lost(f"its process exited with status {exited.result()}")
                    await asyncio.wait([reading], timeout=_GRACE_SECONDS)
                elif reading.done() and reading.result():
                    on_lost(reading.result())
                else:
                    await asyncio.wait([exited], timeout=0.1)
                    on_lost(
                        f"its process exited with status {exited.result()}"
                        if exited.done()
                        else "its process stopped reading or writing"
                    )
                to_client.close()

            watching = asyncio.create_task(watch())
            logging = asyncio.create_task(self._log_errors(errors))
            for task in (reading, writing, logging):
                stack.callback(task.cancel)
            try:
                yield incoming, outgoing
            finally:
                watching.cancel()  # The exit that we ask for is not the reason for closing.
                with anyio.CancelScope(shield=True):
                    stdin.close()
                    for number in (signal.SIGTERM, signal.SIGKILL):
                        await asyncio.wait([exited], timeout=_GRACE_SECONDS)
                        _signal_group(warden, number)
                    await asyncio.wait([exited, logging], timeout=_GRACE_SECONDS)

    def _start(self, group: int) -> subprocess.Popen[bytes]:
        try:
            return subprocess.Popen(
                self._command,
                bufsize=0,
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=subprocess.PIPE,
                cwd=self._folder,
                env=self._environ,
                process_group=group,
            )
        except OSError as error:
            is_folder = error.filename == self._folder
            what = "its folder" if is_folder else quoted(os.path.basename(self._command[0]))
            raise ConnectionError(f"cannot start it: {what}: {error.strerror}") from None

    async def _read(
        self,
        output: asyncio.StreamReader,
        to_client: MemoryObjectSendStream[SessionMessage | Exception],
    ) -> str:
        """Returns what was wrong with the output, if it did not simply end."""
        try:
            while line := await output.readline():
                text = without_strays(line).decode(errors="replace")
                try:
                    message = jsonrpc_message_adapter.validate_json(text, by_name=False)
                except ValueError:
                    self._log(text)  # Such as a banner, or a stray print.
                    continue
                with contextlib.suppress(anyio.BrokenResourceError, anyio.ClosedResourceError):
                    await to_client.send(SessionMessage(message))
        except ValueError:
            return f"it sent a message of more than {MESSAGE_BYTES // MIB} MiB"
        return ""

    async def _log_errors(self, errors: asyncio.StreamReader) -> None:
        while not errors.at_eof():
            with contextlib.suppress(ValueError):  # An overlong line is dropped.
                self._log((await errors.readline()).decode(errors="replace"))

    def _log(self, line: str) -> None:
        if text := self._redact(line).strip()[:_LOGGED_CHARACTERS]:
            structlog.get_logger().info("an MCP server wrote", server=self._name, text=text)


async def _write(
    from_client: MemoryObjectReceiveStream[SessionMessage], stdin: asyncio.WriteTransport
) -> None:
    with contextlib.suppress(anyio.ClosedResourceError):
        async for each in from_client:
            if stdin.is_closing() or stdin.get_write_buffer_size() > MESSAGE_BYTES:
                return
            line = each.message.model_dump_json(by_alias=True, exclude_unset=True)
            stdin.write(f"{line}\n".encode())


async def _reader(
    pipe: IO[bytes], line_bytes: int, stack: contextlib.AsyncExitStack
) -> asyncio.StreamReader:
    reader = asyncio.StreamReader(line_bytes)
    transport, _ = await asyncio.get_running_loop().connect_read_pipe(
        lambda: asyncio.StreamReaderProtocol(reader), pipe
    )
    stack.callback(transport.close)
    return reader


def _start_warden() -> subprocess.Popen[bytes]:
    return subprocess.Popen(
        ["/bin/sh", "-c", _WARDEN],
        stdin=subprocess.PIPE,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
        env={"PATH": os.defpath},
        process_group=0,
    )


def _signal_group(warden: subprocess.Popen[bytes], number: int) -> None:
    # Until the warden is reaped, no other group can have this id. macOS refuses a group of zombies.
    with contextlib.suppress(ProcessLookupError, PermissionError):
        os.killpg(warden.pid, number)


def _end_group(warden: subprocess.Popen[bytes]) -> None:
    with warden:
        _signal_group(warden, signal.SIGKILL)
