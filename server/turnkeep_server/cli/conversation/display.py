"""What `turnkeep run` and `turnkeep chat` show. Only the answer goes to stdout."""

import os
import select
from collections.abc import Callable
from typing import TextIO

from turnkeep import v1
from turnkeep_server.cli.output import wording
from turnkeep_server.cli.output.text import Page, brief, harmless, json_line, one_line

_EMBEDDED = (
    "This answer came from the small embedded model, which is for trying things out.",
    "For real work, set OPENAI_API_KEY and add --model openai:NAME (or anthropic:, gemini:).",
)


class Display:
    """Shows turns' events. Once stdout's reader has gone, `pipe_closed` is true.

    A terminal gets text as it is written. A pipe or file cannot take text back, so it gets only a
    completed turn's last reply, and the other replies go to stderr.
    """

    def __init__(self, out: TextIO, err: TextIO, *, as_json: bool) -> None:
        self.pipe_closed = False
        self._out = out
        self._err = err
        self._notes = Page(err, dim=err.isatty() and not os.environ.get("NO_COLOR"))
        self._as_json = as_json
        self._streams = out.isatty() and not as_json
        self._holds_back = not (out.isatty() or as_json)
        self._held = ""  # The last reply, until it is known whether it is the answer.
        self._mid_answer = False
        self._model = ""
        self._advice: tuple[str, ...] = _EMBEDDED
        self._subagents: dict[str, str] = {}  # By the call that started each.

    def show(self, event: v1.Event) -> None:
        match event.WhichOneof("kind"):
            case "delta" if event.delta.channel == v1.DELTA_CHANNEL_REASONING:
                self._quote(event.delta.text)
            case "delta" if event.delta.channel == v1.DELTA_CHANNEL_TEXT and self._streams:
                self._answer(event.delta.text)
            case "draft_discarded":
                self.note(f"[reply discarded: {brief(event.draft_discarded.reason)}]")
            case "assistant_message":
                self._model = event.assistant_message.model
                self.end_line()
                self._hold(event.assistant_message)
            case "state_changed" if event.state_changed.state == v1.AGENT_STATE_PAUSED:
                self.note("[paused]")
        self._show_work(event, "")
        if not self._streams:
            self.pipe_closed |= _has_no_reader(self._out)

    def finish(self, result: v1.AgentResult) -> None:
        self.end_line()
        if self._as_json:
            self._answer(json_line(result))
        elif self._holds_back and result.state == v1.AGENT_STATE_COMPLETED and result.output:
            self._held = ""
            self._answer(result.output)
            self.end_line()
        self._quote_held()
        if sources := wording.sources(result.citations):
            self.note("Sources:")
            for source in sources:
                self._quote(one_line(source) + "\n")
        if self._model:
            self.note(f"[{brief(self._model)}: {wording.spent(result.usage)}]")
        if self._model.startswith("local:"):
            for line in self._advice:
                self.note(line)
            self._advice = ()
        self._model = ""

    def ask(self, question: str) -> None:
        """Shows a question as the answer, in a conversation whose next line answers it."""
        self.end_line()
        self._answer(question)
        self.end_line()

    def aside(self, title: str, text: str) -> None:
        self.note(f"[{title}]")
        self._quote(text)
        self.end_line()

    def note(self, text: str) -> None:
        self.end_line()
        self._write(self._err, lambda: self._notes.line(text))

    def end_line(self) -> None:
        self._write(self._err, self._notes.end_line)
        if self._mid_answer:
            self._answer("\n")

    def _hold(self, reply: v1.AssistantMessage) -> None:
        self._quote_held()
        self._held = reply.text if self._holds_back else ""
        if reply.tool_calls:
            self._quote_held()

    def _quote_held(self) -> None:
        if self._held:
            self._quote(self._held)
            self._held = ""
            self.end_line()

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
            case "tool_backgrounded":
                self.note(f"{who}<- {brief(event.tool_backgrounded.call.name)} (in the background)")
            case "backend_event" if activity := wording.backend_activity(event.backend_event):
                mark = {"call": "->", "result": "<-"}.get(activity, f"{activity}:")
                self.note(f"{who}{mark} {brief(event.backend_event.text)}")
            case "state_changed" if event.state_changed.HasField("retry_time"):
                waiting = event.state_changed
                self.note(f"{who}[waiting: {wording.wait(waiting)}: {brief(waiting.wait_detail)}]")
            case "guard_verdict" if verdict := wording.verdict(event.guard_verdict):
                self.note(f"{who}[{brief(verdict)}]")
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


def _has_no_reader(stream: TextIO) -> bool:
    """Finds out without writing."""
    poll = select.poll()
    try:
        poll.register(stream, select.POLLERR | select.POLLHUP)
    except OSError:  # It is not a file.
        return False
    return any(found & (select.POLLERR | select.POLLHUP) for _, found in poll.poll(0))
