"""Reads a stream in OpenAI's Responses format."""

import dataclasses
from typing import Any

import msgspec
from msgspec import Raw, Struct

from turnkeep import v1
from turnkeep_server.models.quirks.table import Quirks
from turnkeep_server.models.wire.arguments import argument_text
from turnkeep_server.models.wire.assembly import Assembly, Ending, OpenCall
from turnkeep_server.models.wire.citations import annotated
from turnkeep_server.models.wire.failures import malformed, parse_error, reported
from turnkeep_server.models.wire.format import Json
from turnkeep_server.models.wire.native import Part


class _Content(Struct, gc=False):
    text: str | None = None
    refusal: str | None = None
    annotations: list[Json] | None = None


class _Item(Struct, gc=False):
    type: str = ""
    id: str | None = None
    phase: str | None = None
    content: list[_Content] | None = None
    encrypted_content: str | None = None
    call_id: str | None = None
    name: str | None = None
    arguments: Raw = Raw()
    action: Json | None = None


class _Details(Struct, gc=False):
    cached_tokens: int | None = None
    cache_write_tokens: int | None = None
    reasoning_tokens: int | None = None
    reason: str | None = None


class _Usage(Struct, gc=False):
    input_tokens: int | None = None
    output_tokens: int | None = None
    input_tokens_details: _Details | None = None
    output_tokens_details: _Details | None = None


class _Response(Struct, gc=False):
    status: str | None = None
    output: list[Raw] | None = None
    usage: _Usage | None = None
    incomplete_details: _Details | None = None
    error: Any = None


class _Event(Struct, gc=False):
    type: str = ""
    delta: Any = None
    output_index: int | None = None
    summary_index: int | None = None
    item: Raw = Raw()
    response: _Response | None = None
    error: Any = None


_decode = msgspec.json.Decoder(_Event).decode
_decode_item = msgspec.json.Decoder(_Item).decode


@dataclasses.dataclass(slots=True, eq=False)
class _OpenItem:
    type: str
    index: int | None
    part: Part
    call: OpenCall | None = None


class Reader:
    def __init__(self, assembly: Assembly, quirks: Quirks) -> None:
        self._assembly = assembly
        self._open: list[_OpenItem] = []
        self._item_ids: list[tuple[Part, str]] = []
        self._refused = False

    def read(self, frame: bytes) -> None:
        assembly = self._assembly
        event = _decode(frame)
        match event.type:
            case "response.output_text.delta":
                assembly.add_text(str(event.delta or ""))
            case "response.reasoning_summary_text.delta" | "response.reasoning_text.delta":
                assembly.add_reasoning(str(event.delta or ""))
            case "response.function_call_arguments.delta":
                if (item := self._find("function_call", event.output_index)) and item.call:
                    assembly.add_arguments(item.call, str(event.delta or ""))
            case "response.refusal.delta":
                self._refused = True
                assembly.add_text(str(event.delta or ""))
            case "response.reasoning_summary_part.added" if event.summary_index:
                assembly.add_reasoning("\n\n")
            case "response.created" if assembly.parts:
                raise malformed("began a second reply inside the first")
            case "response.output_item.added":
                self._begin(_decode_item(event.item), event.output_index)
            case "response.output_item.done":
                self._finish(event.item, event.output_index)
            case "response.completed" | "response.incomplete" | "response.failed":
                self._end(event.type, event.response or _Response())
            case kind if kind == "error" or event.error:
                raise reported(parse_error(frame))

    def _find(self, kind: str, index: int | None, call_id: str | None = None) -> _OpenItem | None:
        # Item ids are no guide: some gateways change them from one event to the next.
        for item in reversed(self._open):
            same_call = index is not None or not (call_id and item.call) or item.call.id == call_id
            if item.type == kind and index in (None, item.index) and same_call:
                return item
        return None

    def _begin(self, item: _Item, index: int | None) -> _OpenItem:
        if item.type == "function_call":
            call = self._assembly.add_call(item.call_id or "", item.name or "")
            opened = _OpenItem(item.type, index, call.part, call)
        else:
            part = self._assembly.add_part("text" if item.type == "message" else "block")
            opened = _OpenItem(item.type, index, part)
        self._open.append(opened)
        return opened

    def _finish(self, raw: Raw, index: int | None) -> None:
        assembly = self._assembly
        item = _decode_item(raw)
        announced = self._find(item.type, index, item.call_id)
        opened = announced or self._begin(item, index)
        self._open.remove(opened)
        if call := opened.call:
            call.id, call.name = item.call_id or call.id, item.name or call.name
            if arguments := argument_text(item.arguments):
                assembly.set_arguments(call, arguments)
        elif item.type == "message":
            if assembly.text_length() == (opened.part.start if announced else 0):  # No deltas.
                for content in item.content or ():
                    self._refused |= bool(content.refusal)
                    assembly.add_text(content.text or content.refusal or "")
            if item.phase:
                assembly.keep(opened.part, {"phase": item.phase})
            self._cite(item.content or [])
        elif item.type == "web_search_call" or (
            item.type == "reasoning" and (item.encrypted_content or item.content)
        ):
            fields = msgspec.json.decode(raw)
            assembly.keep(opened.part, {k: v for k, v in fields.items() if v is not None})
        # Opening a page, or looking within one, is not billed as a search.
        if item.type == "web_search_call" and (item.action or {}).get("type") in (None, "search"):
            assembly.usage.web_searches += 1
        if item.id and item.type in ("message", "function_call"):
            self._item_ids.append((opened.part, item.id))

    def _cite(self, contents: list[_Content]) -> None:
        """Takes the parts of the message with which the text so far ends."""
        start = self._assembly.text_length() - sum(len(each.text or "") for each in contents)
        for content in contents:
            for annotation in content.annotations or ():
                self._assembly.cite(annotated(annotation, start))
            start += len(content.text or "")

    def _end(self, kind: str, response: _Response) -> None:
        assembly = self._assembly
        if response.error or kind == "response.failed":
            raise reported(response.error)
        if not assembly.parts:
            for raw in response.output or ():
                self._finish(raw, None)
        if usage := response.usage:
            cache = usage.input_tokens_details or _Details()
            counted = v1.Usage(
                input_tokens=usage.input_tokens or 0,
                output_tokens=usage.output_tokens or 0,
                cached_input_tokens=cache.cached_tokens or 0,
                cache_write_tokens=cache.cache_write_tokens or 0,
                reasoning_tokens=(usage.output_tokens_details or _Details()).reasoning_tokens or 0,
            )
            assembly.usage.MergeFrom(counted)
        if self._refused or (response.incomplete_details or _Details()).reason == "content_filter":
            assembly.ending = Ending.REFUSED
        elif kind == "response.incomplete" or response.status == "incomplete":
            assembly.ending = Ending.CUT
        else:
            assembly.ending = Ending.NORMAL
        assembly.closed = True

    def close(self) -> None:
        # A reasoning item is tied by id to the items after it. With none, their ids are not needed.
        if any(part.fields.get("encrypted_content") for part in self._assembly.parts):
            for part, item_id in self._item_ids:
                self._assembly.keep(part, {"id": item_id})
