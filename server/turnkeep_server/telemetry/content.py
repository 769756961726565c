"""Prompts and results, in the conventions' JSON, for an operator who has asked for them."""

import json
from collections.abc import Sequence

from turnkeep_server.core.log.conversation.messages import Message
from turnkeep_server.core.log.conversation.replies import Reply
from turnkeep_server.telemetry import conventions

TEXT_CHARACTERS = 2000  # Of one text, or of one call's arguments or result.
PARTS = 8  # Of one reply; and of a prompt, whose newest are kept.

_Part = dict[str, str]


def clipped(text: str) -> str:
    return text if len(text) <= TEXT_CHARACTERS else text[:TEXT_CHARACTERS] + "…"


def system_instructions(text: str) -> str:
    return _encoded([_text(text)])


def input_messages(messages: Sequence[Message]) -> str:
    kept: list[object] = []
    room = PARTS
    for message in reversed(messages[-PARTS:]):
        if parts := _parts(message)[:room]:
            kept.insert(0, {"role": message.role, "parts": parts})
            room -= len(parts)
    return _encoded(kept)


def output_messages(reply: Reply) -> str:
    parts = [_text(reply.text)] if reply.text else []
    parts += [_call(call.name, call.arguments) for call in reply.calls[: PARTS - len(parts)]]
    reason = conventions.finish_reason(reply.stop_reason)
    return _encoded([{"role": "assistant", "parts": parts, "finish_reason": reason}])


def _parts(message: Message) -> list[_Part]:
    if call := message.answers:
        return [{"type": "tool_call_response", "id": call.id, "response": clipped(message.text)}]
    calls = [_call(call.name, call.arguments) | {"id": call.id} for call in message.calls[:PARTS]]
    return [_text(message.text), *calls] if message.text else calls


def _text(text: str) -> _Part:
    return {"type": "text", "content": clipped(text)}


def _call(name: str, arguments: str) -> _Part:
    return {"type": "tool_call", "name": clipped(name), "arguments": clipped(arguments)}


def _encoded(value: object) -> str:
    return json.dumps(value, ensure_ascii=False)
