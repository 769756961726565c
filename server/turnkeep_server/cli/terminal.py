"""What `turnkeep run` shows and asks. Only the answer goes to stdout."""

import asyncio
import json
import os
import re
import termios
from typing import TextIO

from google.protobuf.json_format import MessageToDict

from turnkeep import v1
from turnkeep.client import Decision

_CONTROLS = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]")
_NOTE_CHARACTERS = 300
_EMBEDDED = (
    "This answer came from the small embedded model, which is for trying things out.\n"
    "For real work, set OPENAI_API_KEY and add --model openai:NAME (or anthropic:, gemini:)."
)
_CUT_SHORT = {
    v1.STOP_REASON_MAX_TOKENS: "The answer was cut short at the model's token limit.",
    v1.STOP_REASON_REFUSAL: "The model refused to answer.",
}


def harmless(text: str) -> str:
    """Text that cannot drive a terminal. A pipe gets the same, since it may lead to one."""
    return _CONTROLS.sub(lambda found: ascii(found[0])[1:-1], text.replace("\r", ""))


def _one_line(text: str) -> str:
    return "".join(each if each.isprintable() else ascii(each)[1:-1] for each in text)


def _brief(text: str) -> str:
    return _one_line(text[:_NOTE_CHARACTERS]) + ("…" if len(text) > _NOTE_CHARACTERS else "")


class Display:
    """Shows a turn's events. Once stdout's reader has gone, `pipe_closed` is true."""

    def __init__(self, out: TextIO, err: TextIO, *, as_json: bool) -> None:
        self.pipe_closed = False
        self._out = out
        self._err = err
        self._as_json = as_json
        self._dim = err.isatty() and not os.environ.get("NO_COLOR")
        self._mid_line: TextIO | None = None
        self._model = ""

    def show(self, event: v1.Event) -> None:
        match event.WhichOneof("kind"):
            case "delta" if event.delta.channel == v1.DELTA_CHANNEL_REASONING:
                self._write(self._err, event.delta.text)
            case "delta" if event.delta.channel == v1.DELTA_CHANNEL_TEXT and not self._as_json:
                self._write(self._out, event.delta.text)
            case "draft_discarded":
                self.note(f"[reply discarded: {_brief(event.draft_discarded.reason)}]")
            case "assistant_message":
                self._model = event.assistant_message.model
                self.end_line()
                for call in event.assistant_message.tool_calls:
                    self.note(f"-> {_brief(call.name)} {_brief(call.arguments_json)}")
            case "tool_finished":
                result = event.tool_finished.result
                failed = " (error)" if result.is_error else ""
                self.note(f"<- {_brief(result.name)}{failed} {_brief(result.content)}")
            case "state_changed" if event.state_changed.state == v1.AGENT_STATE_PAUSED:
                self.note("[paused]")

    def finish(self, result: v1.AgentResult) -> None:
        self.end_line()
        if self._as_json:
            fields = MessageToDict(
                result, preserving_proto_field_name=True, always_print_fields_with_no_presence=True
            )
            self._write(self._out, json.dumps(fields) + "\n")
        if result.stop_reason in _CUT_SHORT:
            self.note(_CUT_SHORT[result.stop_reason])
        if self._model:
            usage = result.usage
            tokens = f"{usage.input_tokens:,} tokens in, {usage.output_tokens:,} out"
            self.note(f"[{_brief(self._model)}: {tokens}]")
        if self._model.startswith("local:"):
            self.note(_EMBEDDED)

    def note(self, text: str) -> None:
        self.end_line()
        self._write(self._err, text + "\n")

    def end_line(self) -> None:
        if self._mid_line:
            self._write(self._mid_line, "\n")

    def _write(self, stream: TextIO, text: str) -> None:
        if self._mid_line is not stream:
            self.end_line()
        self._mid_line = None if text.endswith("\n") else stream
        text = harmless(text)
        try:
            stream.write(f"\x1b[2m{text}\x1b[0m" if stream is self._err and self._dim else text)
            stream.flush()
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
                self._display.note(f"Denied {_brief(call.name)}: {reason}.")
                return Decision(False, reason)
            self._display.end_line()
            try:
                # The arguments are shown whole: a cut could hide what is being approved.
                what = _one_line(f"{call.name} {call.arguments_json}")
                answer = await _prompt(terminal, f"Allow {what}? [y/N, or a reason to deny] ")
            finally:
                os.close(terminal)
        if answer.lower() in ("y", "yes"):
            return Decision(True, actor="terminal")
        return Decision(False, "" if answer.lower() in ("n", "no") else answer, actor="terminal")


async def _prompt(terminal: int, question: str) -> str:
    termios.tcflush(terminal, termios.TCIFLUSH)  # What was typed earlier is no answer to this.
    os.write(terminal, question.encode())
    loop = asyncio.get_running_loop()
    typed = asyncio.Event()
    loop.add_reader(terminal, typed.set)
    try:
        await typed.wait()
    finally:
        loop.remove_reader(terminal)
    return os.read(terminal, 4096).decode(errors="replace").strip()
