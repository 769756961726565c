"""What `turnkeep run` and `turnkeep chat` show and ask. Only the answer goes to stdout."""

import asyncio
import os
import sys
import termios
import threading
from collections.abc import AsyncIterator, Callable, Iterator
from concurrent.futures import Future
from contextlib import contextmanager, redirect_stdout
from typing import TextIO

from turnkeep import v1
from turnkeep.client import Decision
from turnkeep_server.cli import wording
from turnkeep_server.cli.text import Page, brief, harmless, json_line
from turnkeep_server.core.errors import SetupError
from turnkeep_server.core.limits import REQUEST_BYTES

_EMBEDDED = (
    "This answer came from the small embedded model, which is for trying things out.",
    "For real work, set OPENAI_API_KEY and add --model openai:NAME (or anthropic:, gemini:).",
)
_CUT_SHORT = {
    v1.STOP_REASON_MAX_TOKENS: "The answer was cut short at the model's token limit.",
    v1.STOP_REASON_REFUSAL: "The model refused to answer.",
}


class Display:
    """Shows turns' events. Once stdout's reader has gone, `pipe_closed` is true."""

    def __init__(self, out: TextIO, err: TextIO, *, as_json: bool) -> None:
        self.pipe_closed = False
        self._out = out
        self._err = err
        self._notes = Page(err, dim=err.isatty() and not os.environ.get("NO_COLOR"))
        self._as_json = as_json
        self._mid_answer = False
        self._model = ""
        self._advice: tuple[str, ...] = _EMBEDDED
        self._subagents: dict[str, str] = {}  # By the call that started each.

    def show(self, event: v1.Event) -> None:
        match event.WhichOneof("kind"):
            case "delta" if event.delta.channel == v1.DELTA_CHANNEL_REASONING:
                self._quote(event.delta.text)
            case "delta" if event.delta.channel == v1.DELTA_CHANNEL_TEXT and not self._as_json:
                self._answer(event.delta.text)
            case "draft_discarded":
                self.note(f"[reply discarded: {brief(event.draft_discarded.reason)}]")
            case "assistant_message":
                self._model = event.assistant_message.model
                self.end_line()
            case "state_changed" if event.state_changed.state == v1.AGENT_STATE_PAUSED:
                self.note("[paused]")
        self._show_work(event, "")

    def finish(self, result: v1.AgentResult) -> None:
        self.end_line()
        if self._as_json:
            self._answer(json_line(result))
        if result.stop_reason in _CUT_SHORT:
            self.note(_CUT_SHORT[result.stop_reason])
        if self._model:
            self.note(f"[{brief(self._model)}: {wording.spent(result.usage)}]")
        if self._model.startswith("local:"):
            for line in self._advice:
                self.note(line)
            self._advice = ()
        self._model = ""

    def note(self, text: str) -> None:
        self.end_line()
        self._write(self._err, lambda: self._notes.line(text))

    def end_line(self) -> None:
        self._write(self._err, self._notes.end_line)
        if self._mid_answer:
            self._answer("\n")

    def _show_work(self, event: v1.Event, who: str) -> None:
        """`who` names a subagent. Its replies are shown whole, since several may write at once."""
        match event.WhichOneof("kind"):
            case "assistant_message":
                reply = event.assistant_message
                if who and reply.text:
                    self.note(who.rstrip())
                    self._quote(reply.text)
                    self.end_line()
                for call in reply.tool_calls:
                    self.note(f"{who}-> {brief(call.name)} {brief(call.arguments_json)}")
            case "tool_started" if event.tool_started.call.child_session_id:
                self._subagents[event.tool_started.call.id] = brief(event.tool_started.call.name)
            case "tool_finished" if not event.tool_finished.result.origin_session_id:
                result = event.tool_finished.result
                self._subagents.pop(result.tool_call_id, None)
                name = brief(result.name) + wording.outcome(result)
                self.note(f"{who}<- {name} {brief(result.content)}")
            case "backend_event" if activity := wording.backend_activity(event.backend_event):
                mark = {"call": "->", "result": "<-"}.get(activity, f"{activity}:")
                self.note(f"{who}{mark} {brief(event.backend_event.text)}")
            case "child_event":
                name = self._subagents.get(event.child_event.tool_call_id, "subagent")
                self._show_work(event.child_event.event, f"{who}[{name}] ")

    def _answer(self, text: str) -> None:
        self._write(self._err, self._notes.end_line)
        self._mid_answer = not text.endswith("\n")
        self._write(self._out, lambda: print(harmless(text), end="", file=self._out, flush=True))

    def _quote(self, text: str) -> None:
        if self._mid_answer:
            self.end_line()
        self._write(self._err, lambda: self._notes.quote(text))

    def _write(self, stream: TextIO, write: Callable[[], None]) -> None:
        try:
            write()
        except BrokenPipeError:
            self.pipe_closed |= stream is self._out
            # What is still buffered would fail again when Python exits.
            os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())


class Approvals:
    """Asks at the terminal, one call at a time, even if stdin and stderr are redirected."""

    def __init__(self, display: Display) -> None:
        self._display = display
        self._one_at_a_time = asyncio.Lock()

    async def ask(self, call: v1.ToolCall) -> Decision:
        async with self._one_at_a_time:
            try:
                name = os.ttyname(0) if os.isatty(0) else "/dev/tty"
                terminal = os.open(name, os.O_RDWR | os.O_NOCTTY)
            except OSError:
                reason = "it needs approval, and there is no terminal to ask at"
                self._display.note(f"Denied {brief(call.name)}: {reason}.")
                return Decision(False, reason)
            self._display.end_line()
            with open(terminal, "w", errors="backslashreplace") as screen:  # noqa: ASYNC230
                answer = await _prompt(screen, call)
        if answer.lower() in ("y", "yes"):
            return Decision(True, actor="terminal")
        return Decision(False, "" if answer.lower() in ("n", "no") else answer, actor="terminal")


async def _prompt(screen: TextIO, call: v1.ToolCall) -> str:
    terminal = screen.fileno()
    termios.tcflush(terminal, termios.TCIFLUSH)  # What was typed earlier is no answer to this.
    # The arguments are shown whole: a cut could hide what is being approved.
    Page(screen).line(f"Allow {call.name} {call.arguments_json}?")
    print("[y/N, or a reason to deny] ", end="", file=screen, flush=True)
    loop = asyncio.get_running_loop()
    typed = asyncio.Event()
    loop.add_reader(terminal, typed.set)
    try:
        await typed.wait()
    finally:
        loop.remove_reader(terminal)
    return os.read(terminal, 4096).decode(errors="replace").strip()


async def typed_messages(out: TextIO) -> AsyncIterator[str]:
    """The lines of stdin that are not blank. At a terminal, they can be edited and recalled."""
    at_terminal = sys.stdin.isatty() and out.isatty()
    if at_terminal:
        import readline

        readline.parse_and_bind("set enable-bracketed-paste on")  # A paste is one message.
    while True:
        line: Future[str] = Future()
        line.set_running_or_notify_cancel()
        # `input` edits lines only while `sys.stdout` is the terminal.
        with redirect_stdout(out), _terminal_restored():
            # Not an executor's thread, which would be waited for at exit.
            threading.Thread(target=_read_line, args=(line, at_terminal), daemon=True).start()
            try:
                text = await asyncio.wrap_future(line)
            except EOFError:
                return
        if text.strip():
            yield text


def _read_line(line: Future[str], at_terminal: bool) -> None:
    try:
        if at_terminal:
            line.set_result(input("> "))
        elif data := sys.stdin.buffer.readline(REQUEST_BYTES + 1):
            line.set_result(decoded(data).rstrip("\r\n"))
        else:
            raise EOFError
    except Exception as error:
        line.set_exception(error)


def decoded(data: bytes) -> str:
    """A task from stdin."""
    if len(data) > REQUEST_BYTES:
        raise SetupError(f"the task on stdin is over the limit of {REQUEST_BYTES:,} bytes")
    try:
        return data.decode("utf-8-sig")
    except UnicodeDecodeError:
        raise SetupError("the task on stdin is not UTF-8 text; pass a file with --attach") from None


@contextmanager
def _terminal_restored() -> Iterator[None]:
    """Leaving in the middle of a line would leave the terminal without its echo."""
    modes = termios.tcgetattr(0) if os.isatty(0) else None
    try:
        yield
    finally:
        if modes:
            termios.tcsetattr(0, termios.TCSANOW, modes)
