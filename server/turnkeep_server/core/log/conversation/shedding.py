"""Bounds what a prompt holds of blobs: the oldest attachments and long texts give way.

A blob's id fixes its size, so the result depends on the log alone.
"""

from collections import deque
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

from turnkeep_server.base import limits
from turnkeep_server.core.log.conversation.cuts import ARGUMENTS_LEFT_OUT, beginning_of
from turnkeep_server.core.log.conversation.messages import Message

Sizes = Mapping[str, int]  # In bytes, by blob id.


def blob_ids(message: Message) -> Iterator[str]:
    yield from (media.blob_id for media in message.attachments)
    yield from filter(None, [message.blob_id, *(call.blob_id for call in message.calls)])


def attachment_bytes(message: Message, sizes: Sizes) -> int:
    return sum(sizes[media.blob_id] for media in message.attachments)


def stored_text_bytes(message: Message, sizes: Sizes) -> int:
    text = sizes[message.blob_id] if message.blob_id else 0
    arguments = sum(sizes[call.blob_id] for call in message.calls if call.blob_id)
    return min(text, message.limit or text) + arguments


def bounded(history: Sequence[Message], sizes: Sizes) -> list[Message]:
    messages = list(history)
    files = [attachment_bytes(message, sizes) for message in history]
    for index in _giving_way(history, files, limits.PROMPT_ATTACHMENT_BYTES):
        messages[index] = _without_attachments(messages[index])
    texts = [stored_text_bytes(message, sizes) for message in history]
    for index in _giving_way(history, texts, limits.PROMPT_TEXT_BYTES):
        messages[index] = _without_stored_texts(messages[index])
    return messages


def _giving_way(history: Sequence[Message], weights: Sequence[int], limit: int) -> Iterator[int]:
    """Replays the model calls so far, so that what gave way for one stays out of the later ones.

    A prompt over the limit is taken down to half, so that its start then stays the same for a
    while, as providers' caches need. What the model has yet to read gives way only down to the
    limit itself, and the newest message with any weight never does.
    """
    kept, total, first_unread = deque[int](), 0, 0
    for index, weight in enumerate(weights):
        if weight:
            kept.append(index)
            total += weight
        if index + 1 < len(history) and history[index + 1].role != "assistant":
            continue
        if total > limit:
            while len(kept) > 1 and total > (limit // 2 if kept[0] < first_unread else limit):
                total -= weights[kept[0]]
                yield kept.popleft()
        first_unread = index + 1


def _without_attachments(message: Message) -> Message:
    notes = "".join(
        f"\n[An attachment ({media.name or media.media_type}) is left out, to make room for newer "
        "ones.]"
        for media in message.attachments
    )
    text, suffix = message.text + notes, message.suffix + notes
    return replace(message, attachments=(), text=text, suffix=suffix, encoded={})


def _without_stored_texts(message: Message) -> Message:
    calls = tuple(
        replace(call, arguments=ARGUMENTS_LEFT_OUT, blob_id="") if call.blob_id else call
        for call in message.calls
    )
    text = beginning_of(message.text) + message.suffix if message.blob_id else message.text
    return replace(message, text=text, blob_id="", calls=calls, encoded={})
