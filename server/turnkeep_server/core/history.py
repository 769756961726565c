"""Folds the log into the conversation that a model is sent: ordered by turn, and always valid."""

from collections.abc import Iterable
from dataclasses import replace

from turnkeep import v1
from turnkeep_server.core.messages import Call, Media, Message
from turnkeep_server.stored.v1.record_pb2 import Record

_REFUSED_INPUT = frozenset(
    {
        v1.ERROR_REASON_CONTEXT_OVERFLOW,
        v1.ERROR_REASON_ATTACHMENT_REJECTED,
        v1.ERROR_REASON_PROVIDER_REJECTED,
    }
)
# Less than any preview holds, so a cut comes out the same whether or not the blob was loaded.
_KEPT_CHARACTERS = 1000


class History:
    def __init__(self) -> None:
        self.messages: list[Message] = []
        self._accepted = 0  # How many of them a model has answered.
        self._active_turn = ""
        self._queued: dict[str, Message] = {}
        self._asker: Message | None = None
        self._results: dict[str, Message] = {}
        self._asides: list[Message] = []  # Steers and notes, which wait for a gap between calls.
        self._provider_ids: set[str] = set()

    def apply(self, kind: str, record: Record) -> None:
        event = record.event
        match kind:
            case "user_message":
                self._user_message(event.turn_id, event.user_message)
            case "turn_started":
                self._active_turn = event.turn_id
                self._asides.append(self._queued.pop(event.turn_id))
            case "iteration_started":
                self._place_asides(event.sequence)
            case "assistant_message":
                self._assistant_message(event.sequence, event.assistant_message, record)
            case "approval_decided" if event.approval_decided.edited:
                call = event.approval_decided.call
                heading = f"A person changed the arguments of your {call.name} call to these"
                self._note(
                    heading, Message("user", call.arguments_json, blob_id=call.arguments_blob_id)
                )
            case "tool_finished":
                self._tool_finished(event.sequence, event.tool_finished.result)
            case "late_tool_result":
                result = event.late_tool_result.result
                heading = (
                    f"Your earlier {result.name} call, whose outcome was unknown, has now "
                    f"{'failed' if result.is_error else 'returned'}. This is the tool's output"
                )
                self._note(heading, replace(_result_message(result), role="user"))
            case "turn_finished":
                self._turn_finished(event)

    def _place(self, sequence: int, messages: Iterable[Message]) -> None:
        for message in messages:
            message.sequence = sequence
            self.messages.append(message)

    def _place_asides(self, sequence: int) -> None:
        self._place(sequence, self._asides)
        self._asides = []

    def _note(self, heading: str, body: Message) -> None:
        if _is_empty(body):
            self._asides.append(Message("user", f"[{heading}: nothing.]"))
        else:
            self._asides += [Message("user", f"[{heading}:]"), body]

    def _user_message(self, turn_id: str, sent: v1.UserMessage) -> None:
        message = Message("user", sent.text, _media(sent.attachments), blob_id=sent.text_blob_id)
        if turn_id == self._active_turn:
            self._asides.append(message)
        else:
            self._queued[turn_id] = message

    def _assistant_message(self, sequence: int, reply: v1.AssistantMessage, record: Record) -> None:
        calls = []
        for call, provider_id in zip(reply.tool_calls, record.provider.call_ids, strict=True):
            fresh_id = "" if provider_id in self._provider_ids else provider_id
            self._provider_ids.add(provider_id)
            calls.append(
                Call(call.id, call.name, call.arguments_json, fresh_id, call.arguments_blob_id)
            )
        message = Message(
            "assistant",
            reply.text,
            calls=tuple(calls),
            model=reply.model,
            native=record.provider.native,
            blob_id=reply.text_blob_id,
        )
        if calls or not _is_empty(message):
            self._place(sequence, [message])
        self._accepted = len(self.messages)
        self._asker = message if calls else None

    def _tool_finished(self, sequence: int, result: v1.ToolResult) -> None:
        asker = self._asker
        assert asker is not None
        self._results[result.tool_call_id] = _result_message(result)
        if len(self._results) == len(asker.calls):
            for call in asker.calls:
                message = self._results.pop(call.id)
                message.answers, message.model = call, asker.model
                self._place(sequence, [message])

    def _turn_finished(self, event: v1.Event) -> None:
        if self._queued.pop(event.turn_id, None) is not None:
            return  # It never started, so the model never hears of it.
        self._active_turn = ""
        self._place_asides(event.sequence)
        reason = event.turn_finished.result.error.reason
        if reason in _REFUSED_INPUT:
            self._drop_refused_input(reason)

    def _drop_refused_input(self, reason: v1.ErrorReason.ValueType) -> None:
        """Takes out what a provider may have refused, or it would fail every later turn too."""
        start = self._accepted
        if reason == v1.ERROR_REASON_ATTACHMENT_REJECTED and not any(
            message.attachments for message in self.messages[start:]
        ):
            start = 0  # The model has changed to one that cannot read an earlier attachment.
        overflow = reason == v1.ERROR_REASON_CONTEXT_OVERFLOW
        for index in range(start, len(self.messages)):
            message = self.messages[index]
            too_long = index >= self._accepted and (
                bool(message.blob_id) or (overflow and len(message.text) > 2 * _KEPT_CHARACTERS)
            )
            if too_long:
                text = f"{message.text[:_KEPT_CHARACTERS]}\n[The rest was too long to include.]"
                message = replace(message, text=text, blob_id="", loaded=False, encoded={})
            if message.attachments:
                message = replace(
                    message,
                    attachments=(),
                    suffix=message.suffix + "".join(map(_placeholder, message.attachments)),
                    text=message.text + "".join(map(_placeholder, message.attachments)),
                    encoded={},
                )
            self.messages[index] = message


def _is_empty(message: Message) -> bool:
    return not (message.text.strip() or message.attachments or message.blob_id)


def _media(attachments: Iterable[v1.Attachment]) -> tuple[Media, ...]:
    return tuple(Media(each.media_type, each.name, each.blob_id) for each in attachments)


def _placeholder(media: Media) -> str:
    return (
        f"\n[An attachment ({media.name or media.media_type}) could not be read, and is left out.]"
    )


def _result_message(result: v1.ToolResult) -> Message:
    return Message(
        "tool",
        result.content,
        _media(result.attachments),
        is_error=result.is_error,
        blob_id=result.content_blob_id,
    )
