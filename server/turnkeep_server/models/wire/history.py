"""What the formats share in encoding a conversation."""

import base64
import hashlib
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

import msgspec

from turnkeep_server.core.log.conversation.messages import Call, Media, Message
from turnkeep_server.models.wire.surrogates import without_strays

PDF = "application/pdf"
_IMAGES = ("image/png", "image/jpeg", "image/gif", "image/webp")
_ENCODINGS_KEPT = 4  # For each message, so that changing models cannot grow a session's memory.

Encoder = Callable[[Message, str], list[Any]]


def encoded(message: Message, model: str, encode: Encoder, variant: str = "") -> bytes:
    """The items that `encode` makes of a message, joined by commas. They are made only once."""
    if message.attachments:  # Their base64 is too large to keep beside the body that holds it.
        return msgspec.json.encode(encode(message, model))[1:-1]
    key = f"{variant}{model}{bool(message.native)}"  # A copy without `native` shares this cache.
    found = message.encoded.get(key)
    if found is None:
        if len(message.encoded) >= _ENCODINGS_KEPT:
            message.encoded.clear()
        found = message.encoded[key] = msgspec.json.encode(encode(message, model))[1:-1]
    return found


def with_tool_media(
    messages: Sequence[Message],
    model: str,
    encode: Encoder,
    encode_media: Encoder,
    variant: str = "",
) -> Iterator[tuple[str, bytes]]:
    """Roles and encodings, for formats whose tool results hold only text.

    The results' images and PDFs follow the last result of their batch, as the user's.
    """
    media: list[tuple[str, bytes]] = []
    for message in messages:
        if media and message.role != "tool":
            yield from media
            media.clear()
        yield message.role, encoded(message, model, encode, variant)
        if message.attachments and message.role == "tool" and binary_media(message):
            media.append(("user", encoded(message, model, encode_media, ":media:")))
    yield from media


def array(items: Iterable[bytes]) -> list[msgspec.Raw]:
    """The items are copied only once, into the body."""
    return list(map(msgspec.Raw, items))


def full_text(message: Message) -> str:
    """The message's text, after that of its text attachments."""
    files = [
        f"<attachment name={_quoted(media.name)} type={_quoted(media.media_type)}>\n"
        f"{media.data.decode('utf-8-sig', 'replace')}\n</attachment>"
        for media in message.attachments
        if not _is_binary(media)
    ]
    return "\n\n".join(filter(None, [*files, message.text]))


def result_text(message: Message) -> str:
    """For formats that have no flag for a failed call."""
    return f"Error: {full_text(message)}" if message.is_error else full_text(message)


def media_caption(message: Message) -> str:
    return f"Attached to the result of the tool {answered(message).name}:"


def binary_media(message: Message) -> list[Media]:
    return [media for media in message.attachments if _is_binary(media)]


def base64_of(media: Media) -> str:
    return base64.b64encode(media.data).decode()


def data_url(media: Media) -> str:
    return f"data:{media.media_type};base64,{base64_of(media)}"


def answered(message: Message) -> Call:
    assert message.answers is not None, "every tool message answers a call"
    return message.answers


def own_id(call: Call, message: Message, model: str) -> str:
    """The id that this model gave the call, if it did. Another's may break its rules."""
    return call.provider_id if message.model == model else ""


def call_id(call: Call, message: Message, model: str) -> str:
    return own_id(call, message, model) or call.id


def arguments_object(call: Call) -> msgspec.Raw:
    return msgspec.Raw(without_strays(call.arguments))


def cache_key(key: str) -> str:
    """Fits OpenAI's 64 characters, and keeps session ids from the provider."""
    return hashlib.sha256(key.encode()).hexdigest()[:32]


def _is_binary(media: Media) -> bool:
    return media.media_type == PDF or media.media_type in _IMAGES


def _quoted(text: str) -> str:
    return msgspec.json.encode(text).decode()
