"""`turnkeep run`: one turn, on a given server or a private one, over gRPC either way."""

import asyncio
import importlib
import io
import os
import signal
import sys
import tempfile
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, redirect_stdout, suppress
from dataclasses import dataclass
from pathlib import Path

import uvloop

from turnkeep import v1
from turnkeep.client import (
    AsyncClient,
    AsyncTurn,
    FunctionTool,
    TurnFailed,
    TurnkeepError,
    TurnOptions,
    Unavailable,
)
from turnkeep_server.cli.terminal import Approvals, Display, harmless
from turnkeep_server.config.load import load_config
from turnkeep_server.core.errors import SetupError, quoted
from turnkeep_server.core.limits import REQUEST_BYTES

INTERRUPT_SECONDS = 5


@dataclass(frozen=True)
class RemoteServer:
    address: str
    tls: bool

    @asynccontextmanager
    async def client(self) -> AsyncIterator[AsyncClient]:
        token = os.environ.get("TURNKEEP_TOKEN")
        try:
            async with _connected(self.address, token=token, tls=self.tls) as client:
                yield client
        except Unavailable as error:
            raise SetupError(f"no answer from {self.address}: {harmless(str(error))}") from None


@dataclass(frozen=True)
class PrivateServer:
    config_file: Path | None
    store: str | None
    model: str | None

    @asynccontextmanager
    async def client(self) -> AsyncIterator[AsyncClient]:
        from turnkeep_server.app import serving

        with tempfile.TemporaryDirectory(prefix="turnkeep-") as folder:
            # Never the configured store, which a running `turnkeep serve` may hold.
            store = self.store or f"sqlite:///{folder}/turnkeep.db"
            config = load_config(
                os.environ, self.config_file, listen="127.0.0.1:0", store=store, model=self.model
            )
            async with serving(config, os.environ) as server, _connected(server.address) as client:
                yield client


@asynccontextmanager
async def _connected(
    address: str, *, token: str | None = None, tls: bool = False
) -> AsyncIterator[AsyncClient]:
    try:
        client = AsyncClient(address, token=token, tls=tls)
    except ValueError as error:
        raise SetupError(f"TURNKEEP_TOKEN: {error}") from None
    try:
        yield client
    finally:
        with suppress(TimeoutError):  # The turn is over: a tool that still runs is not waited for.
            await asyncio.wait_for(client.close(), 0.5)


def run(
    server: RemoteServer | PrivateServer,
    task: str,
    options: TurnOptions,
    tools: list[str],
    *,
    as_json: bool,
) -> int:
    """Returns the exit status."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    display = Display(sys.stdout, sys.stderr, as_json=as_json)
    with redirect_stdout(sys.stderr):  # What a tool prints is not part of the answer.
        options = options | {"tools": [_load_tool(each) for each in tools]}
        task = _read_task() if task == "-" else task
        return uvloop.run(_Command(display).run(server, task, options))


class _Command:
    def __init__(self, display: Display) -> None:
        self._display = display
        self._turn: AsyncTurn | None = None
        self._signal = 0
        self._interrupting: asyncio.Task[None] | None = None

    async def run(
        self, server: RemoteServer | PrivateServer, task: str, options: TurnOptions
    ) -> int:
        main = asyncio.current_task()
        assert main is not None
        self._main = main
        for number in (signal.SIGINT, signal.SIGTERM):
            asyncio.get_running_loop().add_signal_handler(number, self._end_early, number)
        try:
            async with server.client() as client:
                result = await self._converse(client, task, options)
        except asyncio.CancelledError:
            if not self._signal:
                raise
        except TurnkeepError as error:
            raise SetupError(harmless(str(error))) from None
        finally:
            self._display.end_line()
        if self._signal or self._display.pipe_closed:
            return 128 + (self._signal or signal.SIGPIPE)
        if result.state != v1.AGENT_STATE_COMPLETED:
            ending = v1.AgentState.Name(result.state).removeprefix("AGENT_STATE_").lower()
            cause = result.error.message or result.interrupt_reason or "no reason was given"
            raise SetupError(f"the turn ended as {ending}: {harmless(cause)}")
        return 0

    async def _converse(
        self, client: AsyncClient, task: str, options: TurnOptions
    ) -> v1.AgentResult:
        try:
            turn = client.stream(task, **options | {"approve": Approvals(self._display).ask})
        except OSError as error:
            raise SetupError(f"--attach: cannot read {error.filename}: {error.strerror}") from None
        except UnicodeError:
            raise SetupError("the task and the options must be UTF-8 text") from None
        except ValueError as error:
            raise SetupError(str(error)) from None
        self._turn = turn
        async with turn:
            async for event in turn:
                self._display.show(event)
                if self._display.pipe_closed and not self._signal:
                    self._end_early(signal.SIGPIPE)
            try:
                result = await turn.result()
            except TurnFailed as failure:
                result = failure.result
        self._turn = None
        self._display.finish(result)
        if self._interrupting:
            self._interrupting.cancel()
        return result

    def _end_early(self, number: int) -> None:
        if self._turn and not self._signal:
            reason = f"turnkeep run got {signal.Signals(number).name}"
            self._interrupting = asyncio.create_task(self._interrupt(self._turn, reason))
        else:
            self._main.cancel()
        self._signal = self._signal or number

    async def _interrupt(self, turn: AsyncTurn, reason: str) -> None:
        """Normally the stream then ends with `turn_finished`."""
        try:
            await asyncio.wait_for(turn.interrupt(reason), INTERRUPT_SECONDS)
        except (TurnkeepError, TimeoutError):
            self._display.note("The server did not take the interrupt: the turn may go on.")
            self._main.cancel()


def _read_task() -> str:
    data = sys.stdin.buffer.read(REQUEST_BYTES + 1)
    if len(data) > REQUEST_BYTES:
        raise SetupError(f"the task on stdin is over the limit of {REQUEST_BYTES:,} bytes")
    try:
        return data.decode("utf-8-sig")
    except UnicodeDecodeError:
        raise SetupError("the task on stdin is not UTF-8 text; pass a file with --attach") from None


def _load_tool(reference: str) -> FunctionTool:
    module, _, name = reference.rpartition(":")
    if not (module and name):
        raise SetupError(f"--tool: {quoted(reference)} is not MODULE:FUNCTION or FILE.py:FUNCTION")
    folder = Path()
    if module.endswith(".py"):
        folder, module = Path(module).parent, Path(module).stem
    sys.path.append(str(folder.absolute()))  # Last, so that no file there shadows a library.
    try:
        found = getattr(importlib.import_module(module), name)
        return found if isinstance(found, FunctionTool) else FunctionTool(found)
    except Exception as error:
        raise SetupError(f"--tool {reference}: {type(error).__name__}: {error}") from None
