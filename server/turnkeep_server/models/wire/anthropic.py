"""Anthropic Messages."""

import itertools
import re
from dataclasses import dataclass, field
from typing import Any

import msgspec
from msgspec import Raw, Struct

from turnkeep import v1
from turnkeep_server.core.log.messages import Call, Message
from turnkeep_server.models.model import ModelError, Prompt
from turnkeep_server.models.wire import history, schemas
from turnkeep_server.models.wire.assembly import Assembly, Ending, OpenCall, argument_text
from turnkeep_server.models.wire.failures import malformed, reported
from turnkeep_server.models.wire.format import Format, Json, Target
from turnkeep_server.models.wire.names import wire_name
from turnkeep_server.models.wire.native import Part, replay

NAME = "anthropic"
# Its successor, 2026-10-21, has no `temperature`, and not every host serves it for every model.
_API_VERSION = "2023-06-01"
_BREAKPOINT = {"type": "ephemeral"}
_BLANK = {"type": "text", "text": "(blank)"}  # White space alone is refused.
_DEFAULT_MAX_TOKENS = 32_000  # The field is required, and every current model allows this much.
_ANSWER_TOKENS = 16_000
_LEAST_BUDGET = 1024
_BUDGETS = {
    "minimal": _LEAST_BUDGET,
    "low": 2048,
    "medium": 8192,
    "high": 16_000,
    "xhigh": 32_000,
    "max": 48_000,
}
_VERSION = re.compile(r"claude-(?:[a-z]+-)?(\d)(?:[-.](\d)(?!\d))?")
_ENDINGS = {
    "end_turn": Ending.NORMAL,
    "stop_sequence": Ending.NORMAL,
    "max_tokens": Ending.CUT,
    "model_context_window_exceeded": Ending.CUT,
    "refusal": Ending.REFUSED,
}


def _body(target: Target, prompt: Prompt) -> Json:
    body: Json = {"model": target.name, "stream": True}
    if prompt.tools:
        body["tools"] = [
            {
                "name": wire_name(tool.name),
                "description": tool.description,
                "input_schema": schemas.tool_schema(tool.schema_json),
            }
            for tool in prompt.tools
        ]
    # One breakpoint ends what sessions share; the top-level one follows the conversation's end.
    if prompt.system.strip():
        body["system"] = [{"type": "text", "text": prompt.system, "cache_control": _BREAKPOINT}]
    elif prompt.tools:
        body["tools"][-1]["cache_control"] = _BREAKPOINT
    body["messages"] = history.array(
        b'{"role":"%b","content":[%b]}'
        % (role, b",".join([history.encoded(m, target.full_name, _blocks) for m in messages]))
        for role, messages in itertools.groupby(prompt.messages, _role)
    )
    body["cache_control"] = _BREAKPOINT
    body["max_tokens"] = prompt.max_output_tokens or _DEFAULT_MAX_TOKENS

    choice = prompt.tool_choice if prompt.tools else "auto"
    if choice in ("none", "required"):
        body["tool_choice"] = {"type": "none" if choice == "none" else "any"}
    elif choice != "auto":
        body["tool_choice"] = {"type": "tool", "name": wire_name(choice)}
    thinks = _set_thinking(body, target, prompt, forced=choice not in ("auto", "none"))
    if prompt.temperature is not None and not thinks:
        body["temperature"] = min(prompt.temperature, 1.0)
    if schemas.is_strict(schema := schemas.output_schema(prompt.output_schema_json)):
        body.setdefault("output_config", {})["format"] = {"type": "json_schema", "schema": schema}
    return body


def _set_thinking(body: Json, target: Target, prompt: Prompt, forced: bool) -> bool:
    """Returns whether it asked for thinking, which goes with no temperature or forced tool."""
    effort = prompt.reasoning_effort
    if effort == "none":
        body["thinking"] = {"type": "disabled"}
    if effort in ("", "none"):
        return False
    if _is_adaptive(target.name):
        body["output_config"] = {"effort": "low" if effort == "minimal" else effort}
        thinking: Json = {"type": "adaptive", "display": "summarized"}
    else:
        if not prompt.max_output_tokens:
            body["max_tokens"] = max(_DEFAULT_MAX_TOKENS, _BUDGETS[effort] + _ANSWER_TOKENS)
        budget = min(_BUDGETS[effort], body["max_tokens"] * 3 // 4)
        if budget < _LEAST_BUDGET:
            return False
        thinking = {"type": "enabled", "budget_tokens": budget}
    if not forced:
        body["thinking"] = thinking
    return not forced


def _is_adaptive(model: str) -> bool:
    """Claude takes an effort from 4.6 on. Earlier ones, and other makers', take a budget."""
    version = _VERSION.search(model)
    return (int(version[1]), int(version[2] or 0)) >= (4, 6) if version else "claude" in model


def _role(message: Message) -> bytes:
    return b"assistant" if message.role == "assistant" else b"user"


def _blocks(message: Message, model: str) -> list[Json]:
    if message.role == "assistant":
        return _assistant_blocks(message, model) or [_BLANK]
    blocks: list[Json] = []
    for media in history.binary_media(message):
        source = {"type": "base64", "media_type": media.media_type}
        source["data"] = history.base64_of(media)
        kind = "document" if media.media_type == history.PDF else "image"
        title = {"title": media.name} if kind == "document" and media.name else {}
        blocks.append({"type": kind, "source": source, **title})
    if (text := history.full_text(message)).strip():
        blocks.append({"type": "text", "text": text})
    if message.role == "user":
        return blocks or [_BLANK]
    call_id = history.call_id(history.answered(message), message, model)
    result: Json = {"type": "tool_result", "tool_use_id": call_id, "content": blocks}
    if message.is_error:
        result |= {"content": blocks or [_BLANK], "is_error": True}
    return [result]


def _assistant_blocks(message: Message, model: str) -> list[Json]:
    blocks: list[Json] = []
    for piece, fields in replay(message, model, NAME):
        if piece is None:
            blocks.append(fields)
        elif isinstance(piece, Call):
            use = {"type": "tool_use", "id": history.call_id(piece, message, model)}
            arguments = history.arguments_object(piece)
            blocks.append({**use, "name": wire_name(piece.name), "input": arguments})
        elif piece.strip():
            blocks.append({"type": "text", "text": piece})
    while blocks and blocks[-1]["type"].endswith("thinking"):  # Refused as a message's last block.
        blocks.pop()
    return blocks


class _Block(Struct, gc=False):
    """The start of a content block, a delta to one, or a delta to the message."""

    type: str = ""
    text: str | None = None
    thinking: str | None = None
    signature: str | None = None
    data: str | None = None
    id: str | None = None
    name: str | None = None
    input: Raw = Raw()
    partial_json: str | None = None
    stop_reason: str | None = None


class _Details(Struct, gc=False):
    thinking_tokens: int | None = None


class _Usage(Struct, gc=False):
    input_tokens: int | None = None
    cache_creation_input_tokens: int | None = None
    cache_read_input_tokens: int | None = None
    output_tokens: int | None = None
    output_tokens_details: _Details | None = None


class _Message(Struct, gc=False):
    usage: _Usage | None = None


class _Event(Struct, gc=False):
    type: str = ""
    index: int = 0
    delta: _Block | None = None
    content_block: _Block | None = None
    message: _Message | None = None
    usage: _Usage | None = None
    error: Any = None


_decode = msgspec.json.Decoder(_Event).decode


@dataclass(slots=True)
class _Thinking:
    part: Part
    pieces: list[str] = field(default_factory=list)
    signature: str | None = None


class _Reader:
    def __init__(self, assembly: Assembly) -> None:
        self._assembly = assembly
        self._calls: dict[int, OpenCall] = {}
        self._whole_inputs: list[tuple[OpenCall, str]] = []
        self._thinking: dict[int, _Thinking] = {}
        self._usage = _Usage()

    def read(self, frame: bytes) -> None:
        event = _decode(frame)
        if event.type == "content_block_delta" and event.delta:
            self._extend(event.index, event.delta)
        elif event.type == "content_block_start" and event.content_block:
            self._begin(event.index, event.content_block)
        elif event.type == "message_start" and event.message:
            self._count(event.message.usage)
        elif event.type == "message_delta":
            self._count(event.usage)
            if event.delta and event.delta.stop_reason:
                self._stop(event.delta.stop_reason)
        elif event.type == "message_stop":
            self._assembly.closed = True
        elif event.type == "error" or event.error:
            raise reported(event.error)

    def _begin(self, index: int, block: _Block) -> None:
        assembly = self._assembly
        if block.type == "text":
            assembly.add_part("text")
        elif block.type == "thinking":
            self._thinking[index] = _Thinking(assembly.add_part("block"))
        elif block.type == "redacted_thinking":
            assembly.keep(assembly.add_part("block"), {"type": block.type, "data": block.data})
        elif block.type == "tool_use":
            call = self._calls[index] = assembly.add_call(block.id or "", block.name or "")
            if (whole := argument_text(block.input)) not in ("", "{}"):
                assembly.count(len(whole))
                self._whole_inputs.append((call, whole))
        self._extend(index, block)

    def _extend(self, index: int, delta: _Block) -> None:
        assembly = self._assembly
        if delta.text:
            assembly.add_text(delta.text)
        elif delta.partial_json and index in self._calls:
            assembly.add_arguments(self._calls[index], delta.partial_json)
        elif thinking := self._thinking.get(index):
            if delta.thinking:
                assembly.add_reasoning(delta.thinking)
                thinking.pieces.append(delta.thinking)
            if delta.signature or delta.type == "signature_delta":
                assembly.count(len(delta.signature or ""))
                thinking.signature = (thinking.signature or "") + (delta.signature or "")

    def _stop(self, reason: str) -> None:
        assembly = self._assembly
        if reason == "schema_enforcement_failed":
            raise malformed("sent a reply that did not match its schema")
        if reason == "model_context_window_exceeded" and not assembly.text_length():
            raise ModelError(v1.ERROR_REASON_CONTEXT_OVERFLOW, "ran out of context window")
        assembly.ending = _ENDINGS.get(reason, Ending.OTHER)

    def _count(self, usage: _Usage | None) -> None:
        """Each report holds totals so far, but only some of them."""
        for name in _Usage.__struct_fields__:
            if value := getattr(usage, name, None):
                setattr(self._usage, name, value)

    def close(self) -> None:
        for call, whole in self._whole_inputs:
            call.fragments = call.fragments or [whole]
        for thinking in self._thinking.values():
            if thinking.signature is not None:  # One that was cut short cannot be sent back.
                block = {"type": "thinking", "thinking": "".join(thinking.pieces)}
                thinking.part.fields = {**block, "signature": thinking.signature}
        usage = self._usage
        cached = usage.cache_read_input_tokens or 0
        uncached = (usage.input_tokens or 0) + (usage.cache_creation_input_tokens or 0)
        self._assembly.usage = v1.Usage(
            input_tokens=cached + uncached,
            output_tokens=usage.output_tokens or 0,
            cached_input_tokens=cached,
            reasoning_tokens=(usage.output_tokens_details or _Details()).thinking_tokens or 0,
        )


FORMAT = Format(
    name=NAME,
    base_url="https://api.anthropic.com",
    base_url_variable="ANTHROPIC_BASE_URL",
    key_variables=("ANTHROPIC_API_KEY",),
    headers=lambda key: {"anthropic-version": _API_VERSION} | ({"x-api-key": key} if key else {}),
    path=lambda base, model: f"{base.removesuffix('/v1')}/v1/messages",
    body=_body,
    reader=_Reader,
)
