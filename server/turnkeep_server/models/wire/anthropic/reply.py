"""Reads a stream in Anthropic's Messages format."""

from dataclasses import dataclass, field
from typing import Any

import msgspec
from msgspec import Raw, Struct

from turnkeep import v1
from turnkeep_server.models.model import ModelError
from turnkeep_server.models.quirks.table import Quirks
from turnkeep_server.models.wire.arguments import argument_text
from turnkeep_server.models.wire.assembly import Assembly, Ending, OpenCall, Pause
from turnkeep_server.models.wire.citations import Source
from turnkeep_server.models.wire.failures import malformed, reported
from turnkeep_server.models.wire.format import Json
from turnkeep_server.models.wire.native import Part

_ENDINGS = {
    "end_turn": Ending.NORMAL,
    "stop_sequence": Ending.NORMAL,
    "max_tokens": Ending.CUT,
    "model_context_window_exceeded": Ending.CUT,
    "refusal": Ending.REFUSED,
    "pause_turn": Ending.CUT,  # Unless it is resumed.
}


class _StopDetails(Struct, gc=False):
    explanation: str | None = None
    category: str | None = None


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
    citation: Json | None = None
    citations: list[Json] | None = None
    stop_reason: str | None = None
    stop_details: _StopDetails | None = None


class _Details(Struct, gc=False):
    thinking_tokens: int | None = None
    ephemeral_1h_input_tokens: int | None = None
    web_search_requests: int | None = None


class _Usage(Struct, gc=False):
    input_tokens: int | None = None
    cache_creation_input_tokens: int | None = None
    cache_read_input_tokens: int | None = None
    output_tokens: int | None = None
    output_tokens_details: _Details | None = None
    cache_creation: _Details | None = None
    server_tool_use: _Details | None = None


class _Message(Struct, gc=False):
    id: str | None = None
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


class Reader:
    def __init__(self, assembly: Assembly, quirks: Quirks) -> None:
        self._assembly = assembly
        self._calls: dict[int, OpenCall] = {}
        self._whole_inputs: list[tuple[OpenCall, str]] = []
        self._thinking: dict[int, _Thinking] = {}
        self._texts: dict[int, Part] = {}
        self._server_calls: dict[int, tuple[Part, list[str]]] = {}
        self._first_part = len(assembly.parts)
        self._message_id: str | None = None
        self._usage = _Usage()

    def read(self, frame: bytes) -> None:
        event = _decode(frame)
        if event.type == "content_block_delta" and event.delta:
            self._extend(event.index, event.delta)
        elif event.type == "content_block_start" and event.content_block:
            self._begin(event.index, event.content_block, frame)
        elif event.type == "message_start" and event.message:
            # A gateway that tries again in mid-stream splices a second reply onto the first.
            is_repeat = event.message.id and event.message.id == self._message_id
            if len(self._assembly.parts) > self._first_part and not is_repeat:
                raise malformed("began a second reply inside the first")
            self._message_id = event.message.id
            self._count(event.message.usage)
        elif event.type == "message_delta":
            self._count(event.usage)
            if event.delta and event.delta.stop_reason:
                self._stop(event.delta.stop_reason, event.delta.stop_details or _StopDetails())
        elif event.type == "message_stop":
            self._assembly.closed = True
        elif event.type == "error" or event.error:
            raise reported(event.error)

    def _begin(self, index: int, block: _Block, frame: bytes) -> None:
        assembly = self._assembly
        if block.type == "text":
            self._texts[index] = assembly.add_part("text")
        elif block.type == "thinking":
            self._thinking[index] = _Thinking(assembly.add_part("block"))
        elif block.type == "redacted_thinking":
            assembly.keep(assembly.add_part("block"), {"type": block.type, "data": block.data})
        elif block.type == "tool_use":
            call = self._calls[index] = assembly.add_call(block.id or "", block.name or "")
            if (whole := argument_text(block.input)) not in ("", "{}"):
                assembly.count(len(whole))
                self._whole_inputs.append((call, whole))
        elif block.type == "server_tool_use" or block.type.endswith("_tool_result"):
            whole_block = msgspec.json.decode(frame)["content_block"]
            assembly.keep(part := assembly.add_part("block"), whole_block)
            if block.type == "server_tool_use":
                self._server_calls[index] = (part, [])
        self._extend(index, block)

    def _extend(self, index: int, delta: _Block) -> None:
        assembly = self._assembly
        if delta.text:
            assembly.add_text(delta.text)
        elif delta.partial_json and index in self._calls:
            assembly.add_arguments(self._calls[index], delta.partial_json)
        elif delta.partial_json and index in self._server_calls:
            assembly.count(len(delta.partial_json))
            self._server_calls[index][1].append(delta.partial_json)
        elif thinking := self._thinking.get(index):
            if delta.thinking:
                assembly.add_reasoning(delta.thinking)
                thinking.pieces.append(delta.thinking)
            if delta.signature or delta.type == "signature_delta":
                assembly.count(len(delta.signature or ""))
                thinking.signature = (thinking.signature or "") + (delta.signature or "")
        if (delta.citation or delta.citations) and index in self._texts:
            cited = delta.citations or [delta.citation or {}]
            assembly.count(len(msgspec.json.encode(cited)))
            self._texts[index].fields.setdefault("citations", []).extend(cited)

    def _stop(self, reason: str, details: _StopDetails) -> None:
        assembly = self._assembly
        if reason == "schema_enforcement_failed":
            raise malformed("sent a reply that did not match its schema")
        if reason == "model_context_window_exceeded" and not assembly.text_length():
            raise ModelError(v1.ERROR_REASON_CONTEXT_OVERFLOW, "ran out of context window")
        assembly.ending = _ENDINGS.get(reason, Ending.OTHER)
        if reason == "refusal":
            assembly.stop_detail = details.explanation or details.category or ""
            assembly.refuses_input = True
        elif reason == "pause_turn" and assembly.calls:
            assembly.ending = Ending.NORMAL  # Their results will resume it.
        elif reason == "pause_turn":
            assembly.pause = Pause()

    def _count(self, usage: _Usage | None) -> None:
        """Each report holds totals so far, but only some of them."""
        for name in _Usage.__struct_fields__:
            if value := getattr(usage, name, None):
                setattr(self._usage, name, value)

    def close(self) -> None:
        for call, whole in self._whole_inputs:
            if not call.fragments:
                self._assembly.add_arguments(call, whole)
        for thinking in self._thinking.values():
            if thinking.signature is not None:  # One that was cut short cannot be sent back.
                block = {"type": "thinking", "thinking": "".join(thinking.pieces)}
                thinking.part.fields = {**block, "signature": thinking.signature}
        self._close_server_calls()
        self._cite()
        usage, no_details = self._usage, _Details()
        cached, written = usage.cache_read_input_tokens or 0, usage.cache_creation_input_tokens or 0
        self._assembly.usage.MergeFrom(
            v1.Usage(
                input_tokens=(usage.input_tokens or 0) + cached + written,
                output_tokens=usage.output_tokens or 0,
                cached_input_tokens=cached,
                cache_write_tokens=written,
                reasoning_tokens=(usage.output_tokens_details or no_details).thinking_tokens or 0,
                web_searches=(usage.server_tool_use or no_details).web_search_requests or 0,
            )
        )
        for_an_hour = (usage.cache_creation or no_details).ephemeral_1h_input_tokens or 0
        self._assembly.long_cache_write_tokens = min(for_an_hour, written)

    def _close_server_calls(self) -> None:
        assembly = self._assembly
        answered = {str(part.fields.get("tool_use_id")) for part in assembly.parts}
        will_run = assembly.pause or assembly.ending is not Ending.CUT
        for part, pieces in self._server_calls.values():
            if not will_run and str(part.fields.get("id")) not in answered:
                part.fields = {}  # A search with no result cannot be sent back.
            elif pieces:
                part.fields["input"] = msgspec.json.decode("".join(pieces))

    def _cite(self) -> None:
        """A citation is for the whole of its block."""
        parts = list(self._texts.values())
        ends = [*(part.start for part in parts[1:]), self._assembly.text_length()]
        for part, end in zip(parts, ends, strict=False):
            for cited in part.fields.get("citations", ()):
                url, title, quote = map(cited.get, ("url", "title", "cited_text"))
                self._assembly.cite(Source(url, title, quote, part.start, end))
