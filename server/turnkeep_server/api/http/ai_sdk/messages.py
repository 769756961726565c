"""A session's history as the AI SDK's `UIMessage`s."""

import contextlib
from collections.abc import Sequence
from typing import Any

import msgspec

from turnkeep import v1
from turnkeep_server.api.http.ai_sdk.inputs import answer_id
from turnkeep_server.api.http.chats.history import History
from turnkeep_server.api.http.chats.narration import (
    LOGGED,
    Asked,
    Called,
    Opened,
    Piece,
    Replied,
    Said,
    Settled,
)

Json = dict[str, Any]


def input_of(called: Called) -> object:
    return _as_value(called.arguments_json)


def outcome_of(settled: Settled) -> tuple[str, Json]:
    """A tool part's state, and the field that goes with it."""
    if settled.is_error:
        return "output-error", {"errorText": settled.content}
    return "output-available", {"output": _as_value(settled.content)}


def _as_value(text: str) -> msgspec.Raw | str:
    """The JSON object or list that the text holds, on one line, or else the text."""
    if text.lstrip().startswith(("{", "[")):
        with contextlib.suppress(ValueError, RecursionError):
            return msgspec.Raw(msgspec.json.format(text, indent=-1))
    return text


def sources_of(citations: Sequence[v1.Citation]) -> list[Json]:
    titles = {citation.url: citation.title for citation in citations}
    return [
        {"type": "source-url", "sourceId": url, "url": url, "title": title}
        for url, title in titles.items()
    ]


async def messages_of(history: History) -> list[Json]:
    messages: list[Json] = []
    parts: list[Json] = []
    calls: dict[str, Json] = {}
    step = ""
    async for happening in history.happenings():
        if isinstance(happening, Piece | Replied) and step != happening.reply_id:
            step = happening.reply_id
            if step.startswith(LOGGED):
                messages.append({"id": step, "role": "assistant", "parts": (parts := [])})
            parts.append({"type": "step-start"})
        match happening:
            case Said(id_, text):
                messages.append({"id": id_, "role": "user", "parts": [_text("text", text)]})
            case Opened():
                id_ = answer_id(happening)
                messages.append({"id": id_, "role": "assistant", "parts": (parts := [])})
            case Piece(_, text, is_reasoning):
                parts.append(_text("reasoning" if is_reasoning else "text", text))
            case Replied(_, citations):
                parts.extend(sources_of(citations))
            case Asked(_, question):
                parts.append(_text("text", question))
            case Called(id_, name):
                calls[id_] = {
                    "type": f"tool-{name}",
                    "toolCallId": id_,
                    "state": "input-available",
                    "input": input_of(happening),
                    "providerExecuted": True,
                }
                parts.append(calls[id_])
            case Settled(call_id):
                state, fields = outcome_of(happening)
                calls[call_id].update(fields, state=state)
    # An answer that is yet to be written keeps its place, which `resumeStream` fills.
    return messages


def _text(kind: str, text: str) -> Json:
    return {"type": kind, "text": text, "state": "done"}
