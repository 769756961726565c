"""Turns a session's events back into what `CreateSession` takes: its messages and its config."""

from collections.abc import Callable, Iterable

from turnkeep import v1
from turnkeep_server.core.log.conversation.history import History
from turnkeep_server.core.log.conversation.messages import Message
from turnkeep_server.core.rules.configs import merging
from turnkeep_server.core.rules.copies import forks
from turnkeep_server.stored.v1.record_pb2 import MESSAGE_FATE_WITHDRAWN, Record

ReadBlob = Callable[[str], bytes]

_ROLES = {"user": v1.ROLE_USER, "assistant": v1.ROLE_ASSISTANT, "tool": v1.ROLE_TOOL}
_UNANSWERED = "[This call had no result yet when the conversation was copied.]"


class Conversation:
    """Folds events as the server does, so that the messages are those which the model was sent."""

    def __init__(self) -> None:
        self.requested = forks.RequestedConfig()
        self._history = History()
        self._open_calls: dict[str, None] = {}
        self._is_unsent = False  # The active turn has called no model.

    def read(self, event: v1.Event) -> None:
        kind, record = event.WhichOneof("kind") or "", Record(event=event)
        if event.HasField("requested_config"):
            asked = record.origin if kind == "session_created" else record.admission
            asked.config.SetInParent()
            asked.config.MergeFrom(event.requested_config)
        self.requested.read(record)
        match kind:
            case "turn_started" | "iteration_started":
                self._is_unsent = kind == "turn_started"
            case "turn_finished" if self._is_unsent:
                record.message_fate = MESSAGE_FATE_WITHDRAWN
            case "assistant_message":
                calls = event.assistant_message.tool_calls
                record.provider.call_ids.extend("" for _ in calls)
                self._open_calls = dict.fromkeys(call.id for call in calls)
            case "tool_finished":
                self._open_calls.pop(event.tool_finished.result.tool_call_id, None)
            case "tool_backgrounded":
                self._open_calls.pop(event.tool_backgrounded.call.id, None)
        self._history.apply(kind, record)

    def close_calls(self) -> None:
        """For a log that ends in the middle of a turn."""
        for call_id in list(self._open_calls):
            result = v1.ToolResult(tool_call_id=call_id, content=_UNANSWERED)
            self.read(v1.Event(tool_finished=v1.ToolFinished(result=result)))

    def so_far(self) -> list[Message]:
        return list(self._history.messages)


def whole_messages(messages: Iterable[Message], read_blob: ReadBlob) -> list[v1.AgentMessage]:
    """With each blob in its place."""

    def text(preview: str, blob_id: str, suffix: str = "") -> str:
        return read_blob(blob_id).decode() + suffix if blob_id else preview

    return [
        v1.AgentMessage(
            role=_ROLES[each.role],
            text=text(each.text, each.blob_id, each.suffix),
            tool_call_id=each.answers.id if each.answers else "",
            tool_calls=[
                v1.ToolCall(id=c.id, name=c.name, arguments_json=text(c.arguments, c.blob_id))
                for c in each.calls
            ],
            attachments=[
                v1.Attachment(media_type=a.media_type, name=a.name, data=read_blob(a.blob_id))
                for a in each.attachments
            ],
        )
        for each in messages
    ]


def config_to_request(config: v1.AgentConfig, requested: v1.AgentConfig) -> v1.AgentConfig:
    """`config` has its agent filled in, so to send it would keep that agent's old prompt.

    A pin is dropped, since a version's number means nothing on another server.
    """
    if not config.agent_id:
        return config
    kept = v1.AgentConfig()
    kept.CopyFrom(requested)
    kept.agent_id = config.agent_id
    merging.fill_in_agents_tools(kept, config)
    return kept
