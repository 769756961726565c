"""Reads turns out of a session's events: past turns, and their replays in the same way."""

import json
from collections.abc import Collection, Iterable
from dataclasses import dataclass, field
from datetime import datetime
from typing import Any

from turnkeep import v1
from turnkeep.client._events import large_fields
from turnkeep_server.cli.operator.conversation import Conversation, ReadBlob
from turnkeep_server.cli.output import wording
from turnkeep_server.cli.replay.outcomes import COMPLETED, Call, Outcome
from turnkeep_server.core.log.conversation.background_notes import pending_result
from turnkeep_server.core.log.conversation.messages import Message

_CUT_SHORT = {v1.STOP_REASON_MAX_TOKENS: "cut short", v1.STOP_REASON_REFUSAL: "refused"}
_BEFORE_A_REPLY = ("iteration_started", "memories_recalled", "compacted")


@dataclass
class LoggedTurn:
    read_blob: ReadBlob
    outcome: Outcome
    sent: v1.UserMessage | None = None
    config: v1.AgentConfig = field(default_factory=v1.AgentConfig)
    requested: v1.AgentConfig = field(default_factory=v1.AgentConfig)
    result: v1.AgentResult = field(default_factory=v1.AgentResult)
    prompt: list[Message] = field(default_factory=list)  # What its first reply answered.
    has_started: bool = False
    has_replied: bool = False
    was_steered: bool = False
    _open: dict[str, Call] = field(default_factory=dict)
    _asked_at: datetime = datetime.min

    @property
    def message(self) -> str:
        return self.sent.text if self.sent else ""

    @property
    def obstacle(self) -> str:
        """Why it has no replay, if it has none."""
        if self.config.backend:
            return "an agent CLI did this turn, and would run its own tools"
        if self.sent and self.sent.origin == v1.MESSAGE_ORIGIN_BACKGROUND_RESULT:
            return "a background call's result started this turn, so it has no message"
        return "" if self.has_started else "this turn never started"

    def read(self, event: v1.Event) -> None:
        for large in list(large_fields(event)):
            large.fill(self.read_blob(large.blob_id))
        match event.WhichOneof("kind"):
            case "user_message" if self.sent is None:
                self.sent = event.user_message
            case "user_message" if not event.user_message.tool_call_id:
                self.was_steered = True
            case "turn_started":
                self.has_started = True
            case "iteration_started" | "draft_discarded" | "compacted":
                self._asked_at = event.time.ToDatetime()
            case "assistant_message":
                self._reply(event.assistant_message, event.time.ToDatetime())
            case "tool_backgrounded":
                self._answered(pending_result(event.tool_backgrounded.call))
            case "tool_finished":
                self._answered(event.tool_finished.result)
            case "turn_finished":
                self._finished(event.turn_finished.result)

    def _reply(self, reply: v1.AssistantMessage, time: datetime) -> None:
        outcome, usage = self.outcome, reply.usage
        so_far = outcome.cost_micros if self.has_replied else 0
        is_priced = so_far is not None and usage.HasField("cost_micros")
        outcome.cost_micros = (so_far or 0) + usage.cost_micros if is_priced else None
        outcome.input_tokens = (outcome.input_tokens or 0) + usage.input_tokens
        outcome.output_tokens = (outcome.output_tokens or 0) + usage.output_tokens
        seconds = (time - self._asked_at).total_seconds()
        outcome.model_seconds = round((outcome.model_seconds or 0) + seconds, 3)
        outcome.model, self.has_replied = reply.model, True
        for call in reply.tool_calls:
            self._open[call.id] = Call(call.name, parsed_arguments(call.arguments_json))
            outcome.calls.append(self._open[call.id])

    def _answered(self, result: v1.ToolResult) -> None:
        if call := self._open.pop(result.tool_call_id, None):  # Or else it is a subagent's.
            call.result, call.is_error = result.content, result.is_error
            call.diverged = result.diverged

    def _finished(self, result: v1.AgentResult) -> None:
        self.result, outcome = result, self.outcome
        outcome.answer = result.output_json or result.output
        outcome.agent_version = result.agent_version
        if result.state == v1.AGENT_STATE_COMPLETED:
            outcome.ending = _CUT_SHORT.get(result.stop_reason, COMPLETED)
        else:
            words = (wording.state_name(result.state), wording.reason_name(result.error.reason))
            outcome.ending = ": ".join(filter(None, words))


def parsed_arguments(text: str) -> Any:
    try:
        return json.loads(text or "{}")
    except (ValueError, RecursionError):
        return text


def read_turns(
    events: Iterable[v1.Event], turn_ids: Collection[str], read_blob: ReadBlob
) -> dict[str, LoggedTurn]:
    """Those of the turns that have ended. It reads no further than the last of them."""
    conversation, config = Conversation(), v1.AgentConfig()
    open_turns: dict[str, LoggedTurn] = {}
    ended: dict[str, LoggedTurn] = {}
    for event in events:
        conversation.read(event)
        kind, turn_id = event.WhichOneof("kind"), event.turn_id
        if kind in ("session_created", "config_changed"):
            config = getattr(event, kind).config
        if turn_id not in turn_ids or turn_id in ended:
            continue
        if turn_id not in open_turns:
            outcome = Outcome(session_id=event.session_id, turn_id=turn_id)
            open_turns[turn_id] = LoggedTurn(read_blob, outcome)
        turn = open_turns[turn_id]
        turn.config, turn.requested = config, conversation.requested.config
        turn.read(event)
        if kind in _BEFORE_A_REPLY and not turn.has_replied:
            turn.prompt = conversation.so_far()
        if kind == "turn_finished":
            ended[turn_id] = open_turns.pop(turn_id)
            if len(ended) == len(turn_ids):
                break
    return ended
