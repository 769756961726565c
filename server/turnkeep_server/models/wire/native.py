"""`Reply.native`: what a provider wants back, and where it stood among the text and the calls.

This encoding is stored. Fields may be added to it, but none may change its meaning.
"""

from collections.abc import Iterator
from typing import Any, Literal

import msgspec

from turnkeep_server.core.log.conversation.messages import Call, Message


class Part(msgspec.Struct, omit_defaults=True):
    kind: Literal["block", "text", "call"]
    # A block, whole; or what the provider added to a run of text or to a call.
    fields: dict[str, Any] = {}
    start: int = 0  # Where a run of text begins in the reply's text, in code points.


class Terms(msgspec.Struct, frozen=True, omit_defaults=True):
    """How the prompt that led to a reply differed from the history. Later prompts do the same."""

    request: str = ""  # Words that were added at its end, as the user's.
    drops_reasoning: bool = False  # The stored reasoning of earlier replies had lapsed.


class Native(msgspec.Struct, omit_defaults=True):
    format: str
    parts: list[Part]
    terms: Terms | None = None


_USUAL_TERMS = Terms()


def terms_of(message: Message) -> Terms:
    if message.native.endswith(b"]}"):  # It ends with its parts, so it need not be decoded.
        return _USUAL_TERMS
    return msgspec.json.decode(message.native, type=Native).terms or _USUAL_TERMS


def replay(
    message: Message, model: str, wire_format: str
) -> Iterator[tuple[str | Call | None, dict[str, Any]]]:
    """An assistant message's runs of text, calls and blocks (`None`), each with its fields."""
    parts = []
    if message.native and message.model == model:
        native = msgspec.json.decode(message.native, type=Native)
        # The operator may have given the provider's name to another format since.
        parts = native.parts if native.format == wire_format else []
    if not any(part.kind == "text" for part in parts):
        first_call = next((i for i, part in enumerate(parts) if part.kind == "call"), len(parts))
        parts.insert(first_call, Part("text"))

    ends = iter([part.start for part in parts if part.kind == "text"][1:])
    calls = iter(message.calls)
    start: int | None = 0
    for part in parts:
        if part.kind == "text":
            end = next(ends, None)
            yield message.text[start:end], part.fields
            start = end
        elif part.kind == "block":
            if part.fields:
                yield None, part.fields
        elif call := next(calls, None):
            yield call, part.fields
    for call in calls:
        yield call, {}
