"""What `turnkeep run` and `turnkeep chat` ask their user for: approvals, answers and messages."""

import asyncio
import os
import sys
import termios
import threading
from collections.abc import AsyncIterator, Iterator
from concurrent.futures import Future
from contextlib import contextmanager, redirect_stdout
from typing import TextIO

from turnkeep import v1
from turnkeep.client import Decision
from turnkeep_server.base.errors import SetupError
from turnkeep_server.base.limits import REQUEST_BYTES
from turnkeep_server.cli.conversation.display import Display
from turnkeep_server.cli.output.actions import show_request
from turnkeep_server.cli.output.text import Page, brief, one_line


class Approvals:
    """Asks at the terminal, one call at a time, even if stdin and stderr are redirected."""

    def __init__(self, display: Display) -> None:
        self._display = display
        self._one_at_a_time = asyncio.Lock()

    async def ask(self, call: v1.ToolCall) -> Decision:
        async with self._one_at_a_time:
            with terminal() as screen:
                if screen is None:
                    reason = "it needs approval, and there is no terminal to ask at"
                    self._display.note(f"Denied {brief(call.name)}: {reason}.")
                    return Decision(False, reason)
                self._display.end_line()
                answer = await _prompt(screen, call)
        if answer.lower() in ("y", "yes"):
            return Decision(True, actor="terminal")
        return Decision(False, "" if answer.lower() in ("n", "no") else answer, actor="terminal")


@contextmanager
def terminal() -> Iterator[TextIO | None]:
    """None if there is none to ask at."""
    try:
        name = os.ttyname(0) if os.isatty(0) else "/dev/tty"
        descriptor = os.open(name, os.O_RDWR | os.O_NOCTTY)
    except OSError:
        yield None
        return
    with open(descriptor, "w", errors="backslashreplace") as screen:
        termios.tcflush(descriptor, termios.TCIFLUSH)  # What was typed earlier is no answer.
        yield screen


def question_in(turn: v1.AgentResult | v1.Session) -> str:
    """The one that the next message answers, if any."""
    return next((call.question for call in turn.pending_tool_calls if call.question), "")


async def answer_to(question: str) -> str:
    """Empty if there is no terminal, or nothing was typed."""
    with terminal() as screen:
        if screen is None:
            return ""
        page = Page(screen)
        page.line("The agent asks:")
        page.quote(question)
        page.end_line()
        return await _typed(screen, "> ")


async def _prompt(screen: TextIO, call: v1.ToolCall) -> str:
    page = Page(screen)
    if call.approval_reason:
        page.line(f"A guard asks for approval: {one_line(call.approval_reason)}")
    if call.HasField("action"):
        page.line(f"Allow {call.name}?")
        show_request(page, call, "  ")
    else:
        page.line(f"Allow {call.name} {call.arguments_json}?")
    return await _typed(screen, "[y/N, or a reason to deny] ")


async def _typed(screen: TextIO, prompt: str) -> str:
    print(prompt, end="", file=screen, flush=True)
    loop = asyncio.get_running_loop()
    typed = asyncio.Event()
    loop.add_reader(screen, typed.set)
    try:
        await typed.wait()
    finally:
        loop.remove_reader(screen)
    return os.read(screen.fileno(), 4096).decode(errors="replace").strip()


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
