"""Makes the recording that a replay runs from, out of a log or out of a turn that was saved."""

from turnkeep import v1
from turnkeep_server.base import limits
from turnkeep_server.base.errors import Refusal, too_large, turn_not_found
from turnkeep_server.core.log.conversation.background_notes import pending_result
from turnkeep_server.core.log.ledger import Ledger, Span
from turnkeep_server.core.rules import replays
from turnkeep_server.core.rules.change import Change
from turnkeep_server.core.rules.copies import forks
from turnkeep_server.stored.v1.record_pb2 import Record, Replay


def span_of(ledger: Ledger, turn_id: str) -> Span:
    if (span := ledger.turns.get(turn_id)) is None:
        raise turn_not_found(turn_id, "turn_id")
    if not span.last:
        text = f"{turn_id} has not ended yet, and only finished turns are replayed"
        raise Refusal(v1.ERROR_REASON_TURN_NOT_FINISHED, text)
    return span


class Recorder:
    """Follows a log to the end of one turn."""

    def __init__(self, change: Change, turn_id: str) -> None:
        self.replay = Replay()
        self.started_at = 0  # The sequence of its `turn_started`.
        self.requested = forks.RequestedConfig()
        self.copied_blob_ids: set[str] = set()  # Those that the source holds.
        self._change, self._turn_id = change, turn_id
        self._iteration = 0
        self._config = v1.AgentConfig()
        self._open: dict[str, bytes] = {}  # The digests of calls with no result yet.

    def read(self, record: Record) -> None:
        event, replay = record.event, self.replay
        kind = event.WhichOneof("kind")
        if not self.started_at:
            self.requested.read(record)
            if kind in ("session_created", "config_changed"):
                self._config = getattr(event, kind).config
        if event.turn_id != self._turn_id:
            return
        match kind:
            case "user_message" if not replay.HasField("message"):
                replay.message.CopyFrom(self._message(event.user_message))
                replay.context_json = record.admission.context_json
            case "user_message" if not event.user_message.tool_call_id:
                message = self._message(event.user_message)
                replay.steers.add(iteration=max(self._iteration, 1), message=message)
            case "turn_started":
                self.started_at = event.sequence
                replays.check_config(self._config)
            case "iteration_started":
                self._iteration = event.iteration_started.iteration
            case "memories_recalled":
                replay.memories.CopyFrom(event.memories_recalled)
            case "assistant_message":
                for call in event.assistant_message.tool_calls:
                    self._open[call.id] = replays.digest_of(call)
            case "tool_backgrounded":
                self._answered(pending_result(event.tool_backgrounded.call))
            case "tool_finished":
                self._answered(event.tool_finished.result)
            case "turn_finished" if not self.started_at:
                raise replays.unsupported(f"{self._turn_id} ended before it started", "turn_id")

    def _message(self, sent: v1.UserMessage) -> v1.UserMessage:
        if sent.origin == v1.MESSAGE_ORIGIN_BACKGROUND_RESULT:
            text = "a background call's result started this turn, so it has no message to replay"
            raise replays.unsupported(text, "turn_id")
        self.copied_blob_ids.update(forks.blob_ids(sent))
        return v1.UserMessage(
            text=sent.text,
            text_blob_id=sent.text_blob_id,
            attachments=sent.attachments,
            origin=sent.origin,
            instructions=sent.instructions,
            retry_of_turn_id=sent.retry_of_turn_id,
        )

    def _answered(self, result: v1.ToolResult) -> None:
        if digest := self._open.pop(result.tool_call_id, b""):  # Or else it is a subagent's call.
            self.copied_blob_ids.update(forks.blob_ids(result))
            _add_call(self._change, self.replay, digest, result)


def of_saved(change: Change, saved: v1.SavedTurn, last: v1.AgentMessage) -> Replay:
    """`last` is the saved turn's message, as the guards have left it."""
    root, replay = change.root, Replay(context_json=saved.context_json)
    message = replay.message
    message.text, message.text_blob_id = change.store_text(root, last.text)
    message.attachments.extend(change.store_attachments(root, last.attachments))
    message.instructions = saved.instructions
    for each in saved.calls:
        call = v1.ToolCall(name=each.name)
        call.arguments_json, call.arguments_blob_id = change.store_json(
            root, each.arguments_json, limits.INLINE_ARGUMENTS_BYTES
        )
        result = v1.ToolResult(content=each.content, is_error=each.is_error)
        digest = replays.digest_of_any(each.name) if each.any_arguments else replays.digest_of(call)
        _add_call(change, replay, digest, result)
    return replay


def _add_call(change: Change, replay: Replay, digest: bytes, result: v1.ToolResult) -> None:
    """A recording stays in memory while its replay does, so a long result goes into a blob."""
    if len(replay.calls) >= limits.REPLAYED_CALLS:
        raise too_large("turn_id", len(replay.calls) + 1, limits.REPLAYED_CALLS, "tool calls")
    kept = replay.calls.add(digest=digest, result=result).result
    kept.outcome = kept.outcome or v1.TOOL_OUTCOME_RETURNED
    data = kept.content.encode()
    if len(data) > limits.PREVIEW_BYTES and not kept.content_blob_id:
        kept.content = data[: limits.PREVIEW_BYTES].decode(errors="ignore")
        kept.content_blob_id = change.store_blob(change.root, data)
