"""Reads a stream in the Chat Completions format."""

from typing import Any

import msgspec
from msgspec import Struct

from turnkeep import v1
from turnkeep_server.models.quirks.table import Quirks
from turnkeep_server.models.wire.assembly import Assembly, Ending
from turnkeep_server.models.wire.citations import annotated
from turnkeep_server.models.wire.failures import parse_error, reported, unavailable
from turnkeep_server.models.wire.format import Json
from turnkeep_server.models.wire.openai_chat.calls import CallDelta, Calls

_ENDINGS = {
    "stop": Ending.NORMAL,
    "length": Ending.CUT,
    "model_length": Ending.CUT,
    "content_filter": Ending.REFUSED,
    "refusal": Ending.REFUSED,
}
_FAILED = ("error", "network_error", "insufficient_system_resource")


class _Piece(Struct, gc=False):
    """Mistral's content is a list of these."""

    text: str = ""
    thinking: list["_Piece"] = []


class _Delta(Struct, gc=False):
    content: str | list[_Piece] | None = None
    refusal: str | None = None
    reasoning_content: str | None = None
    reasoning: str | None = None
    reasoning_details: list[Json] | None = None  # OpenRouter's signed reasoning.
    tool_calls: list[CallDelta] | None = None
    annotations: list[Json] | None = None


class _Choice(Struct, gc=False):
    delta: _Delta | None = None
    finish_reason: str | None = None
    native_finish_reason: str | None = None  # From the provider behind OpenRouter.
    error: Any = None


class _Details(Struct, gc=False):
    cached_tokens: int | None = None
    cache_write_tokens: int | None = None
    web_search_requests: int | None = None
    reasoning_tokens: int | None = None


class _Usage(Struct, gc=False):
    prompt_tokens: int | None = None
    completion_tokens: int | None = None
    total_tokens: int | None = None
    prompt_tokens_details: _Details | None = None
    completion_tokens_details: _Details | None = None
    server_tool_use_details: _Details | None = None
    prompt_cache_hit_tokens: int | None = None  # DeepSeek's name.
    cache_creation_input_tokens: int | None = None  # From gateways to Claude.


class _Chunk(Struct, gc=False):
    choices: list[_Choice] | None = None
    usage: _Usage | None = None
    error: Any = None
    message: Any = None  # Some servers' errors have no envelope.


_decode = msgspec.json.Decoder(_Chunk).decode


class Reader:
    def __init__(self, assembly: Assembly, quirks: Quirks) -> None:
        self._assembly = assembly
        self._calls = Calls(assembly)
        self._reasoning_field = ""
        self._details: list[Json] = []
        self._refused = False

    def read(self, frame: bytes) -> None:
        assembly = self._assembly
        chunk = _decode(frame)
        if chunk.error or (chunk.message and not chunk.choices):
            raise reported(parse_error(frame))
        if chunk.usage:
            assembly.usage = _usage(chunk.usage)
        if not chunk.choices:
            return
        choice = chunk.choices[0]
        if choice.error:
            raise reported(choice.error)
        if choice.delta:
            self._read_delta(choice.delta)
        if reason := choice.finish_reason:
            if reason in _FAILED:
                raise unavailable(f"ended its reply with {reason}")
            assembly.ending = _ENDINGS.get(reason, Ending.OTHER)
            if "refusal" in (reason, choice.native_finish_reason):  # Claude, behind a gateway.
                assembly.ending, assembly.refuses_input = Ending.REFUSED, True

    def _read_delta(self, delta: _Delta) -> None:
        assembly = self._assembly
        if reasoning := delta.reasoning_content or delta.reasoning:
            self._reasoning_field = "reasoning_content" if delta.reasoning_content else "reasoning"
            assembly.add_reasoning(reasoning)
        if isinstance(delta.content, str):
            assembly.add_text(delta.content)
        elif delta.content:
            for piece in delta.content:
                assembly.add_reasoning("".join(thought.text for thought in piece.thinking))
                assembly.add_text(piece.text)
        if delta.refusal:
            self._refused = True
            assembly.add_text(delta.refusal)
        if delta.reasoning_details:
            assembly.count(len(msgspec.json.encode(delta.reasoning_details)))
            self._details += delta.reasoning_details
            if not self._reasoning_field:  # Some hosts give the reasoning nowhere else.
                for detail in delta.reasoning_details:
                    assembly.add_reasoning(str(detail.get("text") or detail.get("summary") or ""))
        if delta.annotations:
            for annotation in delta.annotations:
                if isinstance(cited := annotation.get("url_citation"), dict):
                    assembly.cite(annotated(cited))
        if delta.tool_calls:
            for call in delta.tool_calls:
                self._calls.read(call)

    def close(self) -> None:
        assembly = self._assembly
        self._calls.drop_echoes()
        if self._refused:
            assembly.ending = Ending.REFUSED
        if self._details:
            assembly.add_part("block").fields = {"reasoning_details": _merged(self._details)}
        elif self._reasoning_field:
            assembly.add_part("block").fields = {self._reasoning_field: assembly.reasoning()}


def _merged(details: list[Json]) -> list[Json]:
    """Joins the deltas of each block of reasoning, whose signature comes in the last."""
    blocks: list[tuple[Json, str, list[str]]] = []
    for detail in details:
        key = "summary" if detail.get("type") == "reasoning.summary" else "text"
        last = blocks[-1][0] if blocks else {}
        same = all(last.get(field) == detail.get(field) for field in ("type", "index"))
        if not blocks or not same or "data" in detail or last.get("signature"):
            blocks.append(({}, key, []))
        block, _, texts = blocks[-1]
        block.update({k: value for k, value in detail.items() if value or k not in block})
        texts.append(str(detail.get(key) or ""))
    return [{**b, key: "".join(texts)} if key in b else b for b, key, texts in blocks]


def _usage(usage: _Usage) -> v1.Usage:
    sent, cache = usage.prompt_tokens or 0, usage.prompt_tokens_details or _Details()
    return v1.Usage(
        input_tokens=sent,
        # Some servers count reasoning in the total alone.
        output_tokens=max(usage.completion_tokens or 0, (usage.total_tokens or 0) - sent),
        cached_input_tokens=cache.cached_tokens or usage.prompt_cache_hit_tokens or 0,
        cache_write_tokens=cache.cache_write_tokens or usage.cache_creation_input_tokens or 0,
        web_searches=(usage.server_tool_use_details or _Details()).web_search_requests or 0,
        reasoning_tokens=(usage.completion_tokens_details or _Details()).reasoning_tokens or 0,
    )
