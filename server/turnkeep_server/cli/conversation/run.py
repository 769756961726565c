"""`turnkeep run` and `turnkeep chat`: turns on a given server or a private one, over gRPC."""

import asyncio
import signal
import sys
from argparse import Namespace
from collections.abc import AsyncIterator, Iterator
from contextlib import (
    AsyncExitStack,
    asynccontextmanager,
    contextmanager,
    redirect_stdout,
    suppress,
)
from pathlib import Path
from typing import TextIO

import uvloop

from turnkeep import v1
from turnkeep.client import (
    AsyncClient,
    AsyncTurn,
    FunctionTool,
    TurnFailed,
    TurnkeepError,
    TurnOptions,
)
from turnkeep_server.base.errors import SetupError
from turnkeep_server.base.limits import REQUEST_BYTES
from turnkeep_server.cli.conversation.aftermath import Aftermath
from turnkeep_server.cli.conversation.asking import (
    Approvals,
    answer_to,
    decoded,
    question_in,
    typed_messages,
)
from turnkeep_server.cli.conversation.display import Display
from turnkeep_server.cli.conversation.edits import Edits
from turnkeep_server.cli.functions import load_function
from turnkeep_server.cli.output import files
from turnkeep_server.cli.output.text import brief, json_line
from turnkeep_server.cli.output.wording import priority, state_name
from turnkeep_server.cli.remote import Remote, setting
from turnkeep_server.core.log.tool_names import BUILT_IN, IN_FOLDER

INTERRUPT_SECONDS = 30  # An agent CLI takes some seconds to stop, and then its patch is made.
_CUT_SHORT = {
    v1.STOP_REASON_MAX_TOKENS: "the answer was cut short at the model's token limit",
    v1.STOP_REASON_REFUSAL: "the model refused to answer",
}


def converse(flags: Namespace) -> int:
    """Runs `flags.task` or, with none, each line of stdin. Returns the exit status."""
    remote = _chosen_server(flags)
    if flags.ref and not flags.workspace:
        raise SetupError("--ref needs --workspace")
    if flags.at and remote is None:
        raise SetupError("--at needs --server: a private one ends with this command")
    if flags.save_patch:
        files.check_writable(flags.save_patch)
    command = _Command(flags, sys.stdout)
    with redirect_stdout(sys.stderr):  # What a tool prints is not part of the answer.
        options = _options(flags)
        task = (
            decoded(sys.stdin.buffer.read(REQUEST_BYTES + 1)) if flags.task == "-" else flags.task
        )
        return uvloop.run(command.run(remote, task, options))


def _chosen_server(flags: Namespace) -> Remote | None:
    private = flags.config or flags.store
    if flags.server and private:
        raise SetupError("--config and --store set up a private server, so not with --server")
    if setting(flags, "server") and not private:
        return Remote.from_flags(flags)
    if flags.tls or flags.ca_file or flags.client_cert or flags.client_key:
        raise SetupError("--tls and its files need --server")
    if flags.session and not flags.store:
        raise SetupError("--session needs --server, or a store such as --store sqlite:///chat.db")
    return None


def _options(flags: Namespace) -> TurnOptions:
    return {
        "agent_id": flags.agent,
        "model": flags.model,
        "session_key": flags.session,
        "user_id": flags.user,
        "system_prompt": flags.system,
        "attachments": flags.attach,
        "require_approval": flags.require_approval,
        "backend": flags.backend,
        "workspace": flags.workspace and v1.Workspace(name=flags.workspace, ref=flags.ref),
        "priority": priority(flags.priority),
        "tools": _tools(flags),
        "decline_unknown_tools": True,
    }


def _tools(flags: Namespace) -> list[FunctionTool | str]:
    named = list(flags.tool or ())
    # A model has no other way to use a workspace. A CLI's own name for a model has no provider.
    if flags.workspace and ":" in (flags.model or "") and not (flags.backend or flags.agent):
        named += IN_FOLDER if BUILT_IN.isdisjoint(named) else ()
    return [each if each in BUILT_IN else _load_tool(each) for each in named]


@asynccontextmanager
async def _connected(
    remote: Remote | None, flags: Namespace, edits: Edits
) -> AsyncIterator[AsyncClient]:
    async with AsyncExitStack() as stack:
        if remote is None:
            from turnkeep_server.cli.conversation.private import private_server

            address = await stack.enter_async_context(private_server(flags, edits))
            remote = Remote(address, "", False)
        client = AsyncClient(remote.address, token=remote.token, tls=remote.tls)
        try:
            with remote.explaining_errors():
                yield client
        finally:
            with suppress(TimeoutError):  # A tool that still runs is not waited for.
                await asyncio.wait_for(client.close(), 0.5)


class _Command:
    def __init__(self, flags: Namespace, out: TextIO) -> None:
        self._flags = flags
        self._out = out
        self._display = Display(out, sys.stderr, as_json=flags.json)
        self._edits = Edits(flags.save_patch, self._display.note)
        self._turn: AsyncTurn | None = None
        self._signal = 0
        self._interrupting: asyncio.Task[None] | None = None

    async def run(self, remote: Remote | None, task: str | None, options: TurnOptions) -> int:
        main = asyncio.current_task()
        assert main is not None
        self._main = main
        for number in (signal.SIGINT, signal.SIGTERM):
            asyncio.get_running_loop().add_signal_handler(number, self._end_early, number)
        problem = ""
        try:
            async with _connected(remote, self._flags, self._edits) as client:
                later = Aftermath(client, self._display, is_private=remote is None)
                if task is None:
                    problem = await self._chat(client, later, options)
                elif self._flags.at:
                    await self._store_turn(client, task, options)
                else:
                    problem = await self._run_to_the_end(client, later, task, options)
                if not (self._signal or self._display.pipe_closed):
                    await later.finish()
        except asyncio.CancelledError:
            if not self._signal:
                raise
        finally:
            self._display.end_line()
        if self._signal or self._display.pipe_closed:
            return 128 + (self._signal or signal.SIGPIPE)
        if problem:
            raise SetupError(problem)
        return 0

    async def _store_turn(self, client: AsyncClient, task: str, options: TurnOptions) -> None:
        if any(isinstance(tool, FunctionTool) for tool in options["tools"] or ()):
            raise SetupError("--at: this command will not be there to run a --tool function")
        with _explaining_options():
            turn = await client.start(task, start_time=self._flags.at, **options)
        said = json_line(turn) if self._flags.json else f"{turn.session_id} {turn.turn_id}\n"
        self._out.write(said)

    async def _run_to_the_end(
        self, client: AsyncClient, later: Aftermath, task: str, options: TurnOptions
    ) -> str:
        result = await self._take_turn(client, task, options)
        while (question := question_in(result)) and not self._signal:
            self._display.end_line()
            if not (answer := await answer_to(question)):
                break
            result = await self._take_turn(client, answer, _continuing(options, result))
        await self._conclude(client, later, result)
        return _problem(result)

    async def _chat(self, client: AsyncClient, later: Aftermath, options: TurnOptions) -> str:
        """At a terminal, a blocked message or an unfinished turn is no reason to leave."""
        unanswered = ""
        async for task in typed_messages(self._out):
            await later.catch_up()
            try:
                result = await self._take_turn(client, task, options)
            except TurnkeepError as error:
                if error.reason != v1.ERROR_REASON_GUARD_BLOCKED or not sys.stdin.isatty():
                    raise
                self._turn = None
                self._display.note(f"[{error}]")
                continue
            await self._conclude(client, later, result)
            if self._display.pipe_closed or self._signal not in (0, signal.SIGINT):
                break
            problem, unanswered = _problem(result), ""
            if question := question_in(result):
                self._display.ask(question)
                problem, unanswered = "", problem
            if not sys.stdin.isatty() and (self._signal or problem):
                return problem
            if problem:
                self._display.note(f"[{problem}]")
            self._signal = 0
            options = _continuing(options, result)
            await later.catch_up()
        return "" if sys.stdin.isatty() else unanswered

    async def _take_turn(
        self, client: AsyncClient, task: str, options: TurnOptions
    ) -> v1.AgentResult:
        """To its end, or to a question."""
        with _explaining_options():
            turn = client.stream(task, **options | {"approve": Approvals(self._display).ask})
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
        if self._interrupting and result.done:
            self._interrupting.cancel()
        return result

    async def _conclude(
        self, client: AsyncClient, later: Aftermath, result: v1.AgentResult
    ) -> None:
        self._display.finish(result)
        later.note_own(result)
        if result.done:
            await self._edits.keep_patch(client, result)

    def _end_early(self, number: int) -> None:
        if self._turn and not self._signal:
            reason = f"the command got {signal.Signals(number).name}"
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


@contextmanager
def _explaining_options() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise SetupError(f"--attach: cannot read {error.filename}: {error.strerror}") from None
    except UnicodeError:
        raise SetupError("the task and the options must be UTF-8 text") from None
    except ValueError as error:
        raise SetupError(str(error)) from None


def _continuing(options: TurnOptions, last: v1.AgentResult) -> TurnOptions:
    return options | {"session_id": last.session_id, "session_key": None, "attachments": None}


def _problem(result: v1.AgentResult) -> str:
    if question := question_in(result):
        return f"the turn waits for the session's next message to answer: {brief(question, 500)}"
    if result.state == v1.AGENT_STATE_COMPLETED:
        problem = _CUT_SHORT.get(result.stop_reason, "")
        return f"{problem}: {result.stop_detail}" if problem and result.stop_detail else problem
    cause = result.error.message or result.interrupt_reason or "no reason was given"
    return f"the turn ended as {state_name(result.state)}: {cause}"


def _load_tool(reference: str) -> FunctionTool:
    try:
        found = load_function(reference, Path())
        return found if isinstance(found, FunctionTool) else FunctionTool(found)
    except Exception as error:
        raise SetupError(f"--tool {reference}: {type(error).__name__}: {error}") from None
