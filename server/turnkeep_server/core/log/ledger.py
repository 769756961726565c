"""What a session remembers of its past turns, calls and attempts, to answer late commands."""

from dataclasses import dataclass

from turnkeep import v1
from turnkeep_server.stored.v1.record_pb2 import MESSAGE_FATE_KEPT, Record


@dataclass(slots=True)
class Span:
    first: int
    last: int = 0  # Of `turn_finished`; 0 until then.
    attempts: tuple[v1.Attempt | None, ...] = ()  # Of its message, and of each steer.
    state: v1.AgentState.ValueType = v1.AGENT_STATE_UNSPECIFIED  # In which it ended.
    is_heard: bool = False  # Its message is part of the conversation.
    has_output: bool = False  # A model or a CLI has answered it, if only in part.
    is_retried: bool = False
    queued_at: int = 0  # The sequence at which it joined the queue; 0 while it is delayed.


@dataclass(slots=True)
class CallEntry:
    name: str
    turn_id: str
    origin_session_id: str = ""  # For a subagent's call in a root, whose own entry counts.
    secrets: tuple[str, ...] = ()  # Of its workers' tokens. An empty one voids those before it.
    is_for_user: bool = False
    allowed: bool | None = None
    edit_digest: bytes = b""
    outcome: v1.ToolOutcome.ValueType = v1.TOOL_OUTCOME_UNSPECIFIED
    result_digest: bytes = b""  # Of the submitted result, in time or late.


class Ledger:
    def __init__(self) -> None:
        self.turns: dict[str, Span] = {}
        self.calls: dict[str, CallEntry] = {}
        self.dispatches: dict[str, int] = {}  # The highest generation admitted for each task.
        self._aborted: set[tuple[str, int, str]] = set()

    def is_aborted(self, attempt: v1.Attempt) -> bool:
        dispatch = (attempt.task_id, attempt.dispatch_generation)
        return (*dispatch, attempt.attempt_id) in self._aborted or (*dispatch, "") in self._aborted

    def apply(self, kind: str, record: Record) -> None:
        event = record.event
        match kind:
            case "user_message":
                span, attempt = self.turns.setdefault(event.turn_id, Span(event.sequence)), None
                if event.user_message.HasField("attempt"):
                    attempt = v1.Attempt()
                    attempt.CopyFrom(event.user_message.attempt)  # Or it would keep the text alive.
                    self.dispatches[attempt.task_id] = attempt.dispatch_generation
                span.attempts += (attempt,)
                if not (span.queued_at or event.user_message.HasField("start_time")):
                    span.queued_at = event.sequence
                if retried := self.turns.get(event.user_message.retry_of_turn_id):
                    retried.is_retried = True
            case "turn_queued":
                self.turns[event.turn_id].queued_at = event.sequence
            case "turn_started":
                self.turns[event.turn_id].is_heard = True
            case "backend_event" if event.backend_event.channel == v1.BACKEND_CHANNEL_TOOL:
                self.turns[event.turn_id].has_output = True
            case "turn_finished":
                span = self.turns[event.turn_id]
                span.last, span.state = event.sequence, event.turn_finished.result.state
                if record.message_fate:
                    span.is_heard = record.message_fate == MESSAGE_FATE_KEPT
            case "assistant_message":
                self.turns[event.turn_id].has_output = True
                for call in event.assistant_message.tool_calls or ():
                    self.calls[call.id] = CallEntry(call.name, event.turn_id)
            case "approval_requested" | "tool_requested":
                self.turns[event.turn_id].has_output = True
                call = getattr(event, kind).call
                if call.id not in self.calls:  # A subagent's, or an agent CLI's.
                    self.calls[call.id] = CallEntry(
                        call.name, event.turn_id, call.origin_session_id
                    )
                self.calls[call.id].is_for_user = call.for_user
            case "tool_queued" | "tool_started":
                self.calls[getattr(event, kind).call.id].secrets += (record.handout.secret,)
            case "approval_decided":
                entry = self.calls[event.approval_decided.call.id]
                entry.allowed = event.approval_decided.allow
                entry.edit_digest = record.digest
            case "tool_finished":
                entry = self.calls[event.tool_finished.result.tool_call_id]
                entry.outcome = event.tool_finished.result.outcome
                entry.result_digest = record.digest
            case "late_tool_result":
                self.calls[event.late_tool_result.result.tool_call_id].result_digest = record.digest
            case "state_changed" if record.control.HasField("aborted"):
                attempt = record.control.aborted
                self._aborted.add(
                    (attempt.task_id, attempt.dispatch_generation, attempt.attempt_id)
                )
