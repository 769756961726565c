"""How one message of a history is made smaller."""

from dataclasses import replace

from turnkeep import v1
from turnkeep_server.core.log.conversation.messages import Media, Message, clipped

ARGUMENTS_LEFT_OUT = '{"note":"These arguments were too long to include."}'
# Fewer characters than any preview holds, so a text's beginning is known without its blob.
_KEPT = 1000
_LONG = 2 * _KEPT  # A shorter text is not worth cutting to its beginning.


def beginning_of(text: str) -> str:
    return f"{text[:_KEPT]}\n[The rest was too long to include.]"


def characters_in(message: Message) -> int:
    arguments = sum(len(call.arguments) for call in message.calls) if message.calls else 0
    return len(message.text) + len(message.native) + arguments


def clip(message: Message) -> Message:
    """A blob's text is cut when it is loaded."""
    if message.limit and not message.blob_id:
        message.text = clipped(message.text, message.limit)
    return message


def shorten(message: Message) -> None:
    """In place, because the results of its calls refer to them too."""
    if len(message.text) - len(message.suffix) > _LONG and not message.blob_id:
        message.text, message.encoded = beginning_of(message.text) + message.suffix, {}
    for call in message.calls:
        if len(call.arguments) > _LONG:
            call.arguments, message.encoded = ARGUMENTS_LEFT_OUT, {}


def without_refused(message: Message, reason: v1.ErrorReason.ValueType) -> Message:
    """The message, less whatever a provider may have refused for that reason."""
    unreadable = reason == v1.ERROR_REASON_ATTACHMENT_REJECTED
    overflows = reason == v1.ERROR_REASON_CONTEXT_OVERFLOW and len(message.text) > _LONG
    if overflows or (message.blob_id and not unreadable):
        message = replace(message, text=beginning_of(message.text), blob_id="", encoded={})
    if lost := [each for each in message.attachments if not (unreadable and each.is_text)]:
        placeholders = "".join(map(_placeholder, lost))
        message = replace(
            message,
            attachments=tuple(each for each in message.attachments if each not in lost),
            suffix=message.suffix + placeholders,
            text=message.text + placeholders,
            encoded={},
        )
    return message


def _placeholder(media: Media) -> str:
    return (
        f"\n[An attachment ({media.name or media.media_type}) could not be read, and is left out.]"
    )
