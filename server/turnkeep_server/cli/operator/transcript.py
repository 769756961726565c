"""A session's log as people read it, with each subagent's turn inside the call that began it."""

from collections.abc import Iterable
from datetime import datetime

from turnkeep import v1
from turnkeep_server.cli.operator.reading import Log, Sessions
from turnkeep_server.cli.output import wording
from turnkeep_server.cli.output.actions import show_request
from turnkeep_server.cli.output.text import Page, one_line

_END = 2**63 - 1
_CLOCK = " " * len("00:00:00 ")
_STEP = "    "


def describe(session: v1.Session, page: Page) -> None:
    config = session.config
    facts = {
        "session": session.session_id,
        "key": session.session_key,
        "title": session.title,
        "owner": session.owner,
        "user": session.user_id,
        "state": f"{wording.session_state(session)} since {wording.moment(session.state_time)}",
        "waiting": session.wait_detail,
        "error": session.error.message,
        "agent": config.agent_id,
        "model": config.model,
        "backend": config.backend,
        "files": " at ".join(filter(None, [config.workspace.name, config.workspace.ref])),
        "usage": wording.spent(session.usage),
        "labels": ", ".join(f"{key}={value}" for key, value in sorted(session.labels.items())),
        "parent": session.parent_session_id,
        "fork of": "" if session.is_replay else session.forked_from_session_id,
        "replays": session.is_replay and (session.forked_from_session_id or "a saved turn"),
        "replica": session.replica,
        "expires": wording.moment(session.expire_time),
    }
    for name, value in facts.items():
        if value:
            page.line(f"{name:<8} {value}", _CLOCK)
    for turn in session.delayed_turns:
        page.line(f"delayed  {wording.delayed(turn)}", _CLOCK)
    for call in (*session.pending_approvals, *session.pending_tool_calls):
        if call.background:
            needs = "approval" if call in session.pending_approvals else "a result"
            page.line(f"pending  {call.id} {call.name} needs {needs}", _CLOCK)


def _title_of(sent: v1.UserMessage, turn_id: str) -> str:
    if sent.retry_of_turn_id:
        return f"retry of {sent.retry_of_turn_id}"
    title = wording.origin(sent.origin)
    if sent.HasField("start_time"):
        return f"{title}, delayed until {wording.moment(sent.start_time)} as {turn_id}"
    return f"{title}, for {sent.tool_call_id}" if sent.tool_call_id else title


class Transcript:
    def __init__(self, sessions: Sessions, session_id: str, page: Page, label: str = "") -> None:
        self._sessions = sessions
        self._session_id = session_id
        self._page = page
        self._label = label  # For a subagent, its indent and name.
        self._indent = _CLOCK + " " * (len(label) - len(label.lstrip()))
        self._log = Log(sessions, session_id)
        self._day = ""
        self._started: dict[str, datetime] = {}
        self._draft: tuple[str, int] | None = None
        self._streamed = ""
        self._children: dict[str, Transcript] = {}
        self._child_for_call: dict[str, Transcript] = {}
        self._turns_finished = 0
        self._calls_finished = 0

    def read(self, through: int = _END) -> None:
        """Shows what is stored, and what the subagents that are still at work have stored."""
        self._show_stored(through)
        for child in self._children.values():
            child.read()

    def show(self, event: v1.Event) -> None:
        """Takes the next event, whose large fields are filled."""
        match event.WhichOneof("kind"):
            case "delta":
                self._delta(event)
            case "child_event":
                self._follow_child(event.child_event.event)
            case "assistant_message":
                self._reply(event)
            case "tool_started" if event.tool_started.call.child_session_id:
                self._adopt(event.tool_started.call)
            case "tool_finished" | "late_tool_result" as kind:
                result: v1.ToolResult = getattr(event, kind).result
                if child := self._child_for_call.pop(result.tool_call_id, None):
                    child._finish_call()
                title = "result" if kind == "tool_finished" else "late result"
                if not result.origin_session_id:
                    title = f"{title} {result.name}{wording.outcome(result)}"
                    self._entry(event, title, result.content, result.attachments)
            case "turn_started":
                self._started[event.turn_id] = event.time.ToDatetime()
            case "turn_finished":
                self._ending(event)
            case _:
                self._plain(event)

    def _plain(self, event: v1.Event) -> None:
        match event.WhichOneof("kind"):
            case "session_created" | "config_changed" as kind:
                config: v1.AgentConfig = getattr(event, kind).config
                self._entry(event, kind.replace("_", " "))
                if config.system_prompt:
                    self._entry(event, "system", config.system_prompt)
            case "user_message":
                sent = event.user_message
                self._entry(event, _title_of(sent, event.turn_id), sent.text, sent.attachments)
            case "turn_queued":
                self._entry(event, f"{event.turn_id} is due")
            case "tool_backgrounded":
                self._entry(event, f"{event.tool_backgrounded.call.name} goes on in the background")
            case "tool_requested" if event.tool_requested.call.question:
                self._entry(event, "question", event.tool_requested.call.question)
            case "message_imported":
                message = event.message_imported.message
                role = v1.Role.Name(message.role).removeprefix("ROLE_").lower()
                self._entry(event, f"imported {role}", message.text, message.attachments)
                self._calls(event, message.tool_calls)
            case "draft_discarded":
                self._entry(event, "reply discarded", event.draft_discarded.reason)
            case "approval_requested":
                call = event.approval_requested.call
                self._entry(event, f"approval needed for {call.id} {call.name}")
                show_request(self._page, call, self._indent)
            case "approval_decided":
                self._decision(event)
            case "tool_queued":
                queued = event.tool_queued
                self._entry(event, f"{queued.call.name} waits for a worker on {queued.queue}")
            case "state_changed" if event.state_changed.state == v1.AGENT_STATE_PAUSED:
                self._entry(event, "paused")
            case "state_changed" if event.state_changed.wait_reason:
                waiting = event.state_changed
                self._entry(event, f"waiting: {wording.wait(waiting)}", waiting.wait_detail)
            case "backend_event" if activity := wording.backend_activity(event.backend_event):
                self._entry(event, f"CLI {activity}", event.backend_event.text)
            case "guard_verdict" if verdict := wording.verdict(event.guard_verdict):
                self._entry(event, verdict, event.guard_verdict.reason)
            case "memories_recalled" if memories := event.memories_recalled.memories:
                self._entry(event, "recalled", "\n".join(memory.text for memory in memories))
            case "compacted":
                title = f"compacted ({wording.spent(event.compacted.usage)})"
                self._entry(event, title, event.compacted.summary)

    def _delta(self, event: v1.Event) -> None:
        delta = event.delta
        if self._draft != (delta.message_id, delta.channel):
            self._entry(
                event, "assistant" if delta.channel == v1.DELTA_CHANNEL_TEXT else "reasoning"
            )
            self._draft, self._streamed = (delta.message_id, delta.channel), delta.message_id
        self._page.quote(delta.text, self._indent)

    def _reply(self, event: v1.Event) -> None:
        reply = event.assistant_message
        if reply.message_id != self._streamed:
            for title, text in (("reasoning", reply.reasoning), ("assistant", reply.text)):
                if text:
                    self._entry(event, title, text)
        if sources := wording.sources(reply.citations):
            self._entry(event, "sources", "\n".join(map(one_line, sources)))
        if reply.stop_reason == v1.STOP_REASON_REFUSAL:
            self._entry(event, "refused", reply.stop_detail)
        cut = reply.partial or reply.stop_reason == v1.STOP_REASON_MAX_TOKENS
        note = ", cut short" if cut else ""
        self._entry(
            event, f"[{reply.model}: {wording.spent(reply.usage)}{note}] {reply.message_id}"
        )
        self._calls(event, reply.tool_calls)

    def _calls(self, event: v1.Event, calls: Iterable[v1.ToolCall]) -> None:
        for call in calls:
            self._entry(event, f"call {call.id} {call.name}", call.arguments_json)

    def _decision(self, event: v1.Event) -> None:
        decision = event.approval_decided
        title = f"{'allowed' if decision.allow else 'denied'} {decision.call.name}"
        # The actor is only the caller's word, so it comes after what the server vouches for.
        title += f" as {decision.principal}" if decision.principal else ""
        title += f" by {decision.actor!r}" if decision.actor else ""
        self._entry(event, title + (" (timed out)" if decision.timed_out else ""), decision.reason)
        if decision.edited:
            self._entry(event, "with the arguments", decision.call.arguments_json)

    def _ending(self, event: v1.Event) -> None:
        result = event.turn_finished.result
        title = f"turn {wording.state_name(result.state)}"
        if started := self._started.pop(event.turn_id, None):
            title += f" after {(event.time.ToDatetime() - started).total_seconds():,.1f} s"
        else:
            title += f" before it began: {event.turn_id}"
        cause = result.error.message or result.interrupt_reason
        self._entry(event, f"{title} ({wording.spent(result.usage)})", cause)
        if result.changes.patch_blob_id:
            self._entry(
                event, f"changed files: the patch is the blob {result.changes.patch_blob_id}"
            )
        self._turns_finished += 1

    def _entry(
        self, event: v1.Event, title: str, text: str = "", files: Iterable[v1.Attachment] = ()
    ) -> None:
        day, _, clock = wording.moment(event.time).removesuffix("Z").partition(" ")
        if day and day != self._day and not self._label:
            self._day = day
            self._page.line()
            self._page.line(f"{day} UTC")
        self._draft = None
        self._page.line(f"{clock:<8} {self._label}{title}", self._indent)
        self._page.quote(text, self._indent)
        for file in files:
            self._page.line(f"{self._indent}attached: {file.media_type} {file.name}", self._indent)

    def _show_stored(self, through: int) -> None:
        for event in self._log.through(through):
            self._sessions.fill(self._session_id, event)
            self.show(event)

    def _adopt(self, call: v1.ToolCall) -> None:
        child_id = call.child_session_id
        if child_id not in self._children:
            if not self._sessions.subagent(self._session_id, child_id):
                return
            label = f"{self._indent.removeprefix(_CLOCK)}{_STEP}{call.name}: "
            self._children[child_id] = Transcript(self._sessions, child_id, self._page, label)
        self._child_for_call[call.id] = self._children[child_id]

    def _finish_call(self) -> None:
        """Each call to a subagent is one of its turns."""
        self._calls_finished += 1
        while self._turns_finished < self._calls_finished:
            before = self._log.position
            self._show_stored(before + 1)
            if self._log.position == before:
                return

    def _follow_child(self, event: v1.Event) -> None:
        """Shown from the subagent's own log, so that none is missed or repeated."""
        if child := self._children.get(event.session_id):
            if event.HasField("child_event"):
                child._follow_child(event.child_event.event)
            else:
                child._show_stored(event.sequence)
