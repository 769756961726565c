"""Runs an MCP server as a child process.

The `mcp` package's own transport forks the server under uvloop, which runs gRPC's fork handlers,
reads lines of any length, and leaves grandchildren behind.
"""

import asyncio
import contextlib
import os
from collections.abc import AsyncIterator, Callable, Mapping
from pathlib import Path

import anyio
import structlog
from anyio.streams.memory import MemoryObjectReceiveStream, MemoryObjectSendStream
from mcp.shared.message import SessionMessage
from mcp.types import jsonrpc_message_adapter

from turnkeep_server.base.errors import SetupError, quoted
from turnkeep_server.base.limits import MIB
from turnkeep_server.base.processes.guarded import Process, TooMuchOutput, lines, running
from turnkeep_server.base.processes.launcher import Program
from turnkeep_server.base.redaction import Redactor
from turnkeep_server.config.schema import McpConfig
from turnkeep_server.sandbox.grants import Grants
from turnkeep_server.sandbox.sandbox import NoSandbox, Sandbox, scratch
from turnkeep_server.sandbox.view import install_of
from turnkeep_server.tools.mcp.wire import MESSAGE_BYTES, without_strays

Streams = tuple[
    MemoryObjectReceiveStream[SessionMessage | Exception], MemoryObjectSendStream[SessionMessage]
]

_INHERITED = ("PATH", "LANG")
_FOLDERS = ("HOME", "TMPDIR")  # A sandbox has its own.
_LOGGED_CHARACTERS = 2000
_EXIT_SECONDS = 1  # For a server to exit by itself, once its input or output has closed.


class StdioTransport:
    def __init__(
        self,
        name: str,
        config: McpConfig,
        environ: Mapping[str, str],
        redact: Redactor,
        sandbox: Sandbox,
    ) -> None:
        for variable in config.pass_env:
            if variable not in environ:
                raise SetupError(f"mcp.{name}.pass_env: the variable {variable} is not set")
        names = (*_INHERITED, *(_FOLDERS if config.sandbox is None else ()), *config.pass_env)
        passed = {each: environ[each] for each in names if each in environ}
        self._program = Program(config.command or [], config.folder, passed | config.env)
        self._grants = config.sandbox
        self._sandbox = sandbox
        self._name = name
        self._redact = redact

    @contextlib.asynccontextmanager
    async def open(self, on_lost: Callable[[str], None]) -> AsyncIterator[Streams]:
        async with contextlib.AsyncExitStack() as stack:
            with anyio.CancelScope(shield=True):
                process = await self._start(stack)
            exited = asyncio.create_task(process.wait())

            to_client, incoming = anyio.create_memory_object_stream[SessionMessage | Exception]()
            outgoing, from_client = anyio.create_memory_object_stream[SessionMessage]()
            for stream in (to_client, incoming, outgoing, from_client):
                stack.callback(stream.close)
            reading = asyncio.create_task(self._read(process.stdout, to_client))
            writing = asyncio.create_task(_write(from_client, process.stdin))

            async def watch() -> None:
                await asyncio.wait([reading, writing, exited], return_when=asyncio.FIRST_COMPLETED)
                if reading.done() and reading.result():
                    on_lost(reading.result())
                else:
                    await asyncio.wait([exited], timeout=_EXIT_SECONDS)
                    if exited.done():
                        on_lost(self._why_ended(process, exited.result()))
                        # Its last answer may still be in the pipe.
                        await asyncio.wait([reading], timeout=_EXIT_SECONDS)
                    else:
                        on_lost("its process stopped reading or writing")
                to_client.close()

            watching = asyncio.create_task(watch())
            logging = asyncio.create_task(self._log_errors(process.stderr))
            for task in (reading, writing, logging):
                stack.callback(task.cancel)
            try:
                yield incoming, outgoing
            finally:
                watching.cancel()  # The exit that we ask for is not the reason for closing.
                with anyio.CancelScope(shield=True):
                    process.stdin.close()
                    await asyncio.wait([exited], timeout=_EXIT_SECONDS)
                    await process.kill()
                    await asyncio.wait([exited, logging], timeout=_EXIT_SECONDS)
                    await stack.aclose()

    async def _start(self, stack: contextlib.AsyncExitStack) -> Process:
        try:
            program = await self._confined(stack) if self._grants else self._program
            return await stack.enter_async_context(running(program))
        except NoSandbox as error:
            raise ConnectionError(f"cannot start it: {error}") from None
        except OSError as error:
            is_folder = error.filename and Path(error.filename) == Path(self._program.cwd or "")
            what = "its folder" if is_folder else self._program_name
            raise ConnectionError(f"cannot start it: {what}: {error.strerror}") from None

    async def _confined(self, stack: contextlib.AsyncExitStack) -> Program:
        """It may read its folder and its install, and has an empty home for as long as it runs."""
        command, environ = self._program.command, self._program.environ
        install = await asyncio.to_thread(install_of, command, environ.get("PATH", os.defpath))
        state = (await stack.enter_async_context(scratch())).state
        grants = Grants(Path.cwd() / (self._program.cwd or ""), state, install, writes_work=False)
        box = await stack.enter_async_context(self._sandbox.confined(grants.plus(self._grants)))
        return box.program(command, environ)

    def _why_ended(self, process: Process, status: int) -> str:
        if process.start_problem:
            return f"cannot start it: {self._program_name}: {process.start_problem}"
        return f"its process exited with status {status}"

    @property
    def _program_name(self) -> str:
        return quoted(os.path.basename(self._program.command[0]))

    async def _read(
        self,
        output: asyncio.StreamReader,
        to_client: MemoryObjectSendStream[SessionMessage | Exception],
    ) -> str:
        """Returns what was wrong with the output, if it did not simply end."""
        try:
            async for line in lines(output, MESSAGE_BYTES):
                text = without_strays(line).decode(errors="replace")
                try:
                    message = jsonrpc_message_adapter.validate_json(text, by_name=False)
                except ValueError:
                    self._log(text)  # Such as a banner, or a stray print.
                    continue
                with contextlib.suppress(anyio.BrokenResourceError, anyio.ClosedResourceError):
                    await to_client.send(SessionMessage(message))
        except TooMuchOutput:
            return f"it sent a message of more than {MESSAGE_BYTES // MIB} MiB"
        return ""

    async def _log_errors(self, errors: asyncio.StreamReader) -> None:
        while not errors.at_eof():
            with contextlib.suppress(TooMuchOutput):  # An overlong line is dropped.
                async for line in lines(errors, MIB):
                    self._log(line.decode(errors="replace"))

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
