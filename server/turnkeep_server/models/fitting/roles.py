"""Orders messages for a model whose template wants the user and the assistant to take turns."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import groupby

from turnkeep_server.core.log.conversation.messages import Message
from turnkeep_server.models.wire import history


def alternating(messages: Sequence[Message]) -> list[Message]:
    """No text is lost: the user's messages are joined, and other gaps get a word from nobody."""
    ordered: list[Message] = []
    for role, run in groupby(_with_media_from_the_user(messages), lambda message: message.role):
        for message in [_joined(list(run))] if role == "user" else run:
            before = ordered[-1].role if ordered else "assistant"
            if (before, role) == ("tool", "user"):
                ordered.append(Message("assistant", "OK."))
            elif (before, role) == ("assistant", "assistant"):
                ordered.append(Message("user", "Go on."))
            ordered.append(message)
    return ordered


def _with_media_from_the_user(messages: Sequence[Message]) -> Iterator[Message]:
    """A format would add these messages itself, but right after a tool's result."""
    for role, run in groupby(messages, lambda message: message.role):
        moved = []
        for message in run:
            if role == "tool" and (media := history.binary_media(message)):
                moved.append(Message("user", history.media_caption(message), tuple(media)))
                texts = tuple(each for each in message.attachments if each.is_text)
                yield replace(message, attachments=texts, encoded={})
            else:
                yield message
        yield from moved


def _joined(run: list[Message]) -> Message:
    if len(run) == 1:
        return run[0]
    text = "\n\n".join(filter(None, map(history.full_text, run)))
    return Message("user", text, tuple(m for each in run for m in history.binary_media(each)))
