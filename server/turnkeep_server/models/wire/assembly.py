"""Builds a reply out of a stream's pieces, whatever their format."""

import enum
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

import msgspec

from turnkeep import v1
from turnkeep_server.base import limits
from turnkeep_server.core.log.replies import Reply, RequestedCall
from turnkeep_server.models.model import Draft, ToolDefinition
from turnkeep_server.models.wire import surrogates
from turnkeep_server.models.wire.failures import malformed, oversized
from turnkeep_server.models.wire.names import wire_name
from turnkeep_server.models.wire.native import Native, Part

_PART_BYTES = 256  # About what an empty part holds in memory.


class Ending(enum.Enum):
    """What the provider said of the reply's end."""

    NORMAL = enum.auto()
    CUT = enum.auto()
    REFUSED = enum.auto()
    OTHER = enum.auto()  # Enough to end a reply that has content, but not an empty one.


@dataclass(slots=True, eq=False)
class OpenCall:
    part: Part
    id: str = ""
    name: str = ""
    fragments: list[str] = field(default_factory=list)

    @property
    def arguments(self) -> str:
        return "".join(self.fragments)


class _Channel:
    """Text or reasoning: readers add pieces, and the draft gets them merged."""

    def __init__(self, deliver: Callable[[str], None]) -> None:
        self.pieces: list[str] = []
        self.delivered: list[str] = []
        self.length = 0
        self.deliver = deliver


class Assembly:
    def __init__(self, draft: Draft) -> None:
        self._text = _Channel(draft.add_text)
        self._reasoning = _Channel(draft.add_reasoning)
        # Bound appends, as these run once for every token.
        self.add_text = self._text.pieces.append
        self.add_reasoning = self._reasoning.pieces.append
        self.calls: list[OpenCall] = []
        self.parts: list[Part] = []
        self.usage = v1.Usage()
        self.ending: Ending | None = None
        self.closed = False  # The provider has sent its last frame.
        self.has_halves = False  # Some frame went through `surrogates.disguise`.
        self.size = 0

    @property
    def has_begun(self) -> bool:
        return bool(self._text.length or self._reasoning.length or self.calls)

    def add_part(self, kind: Literal["block", "text", "call"]) -> Part:
        self.count(_PART_BYTES)
        self.parts.append(Part(kind, start=self.text_length() if kind == "text" else 0))
        return self.parts[-1]

    def keep(self, part: Part, fields: dict[str, Any]) -> None:
        """Stores what must go back to the provider."""
        self.count(len(msgspec.json.encode(fields)))
        part.fields.update(fields)

    def add_call(self, call_id: str = "", name: str = "") -> OpenCall:
        if len(self.calls) == limits.CALLS_PER_REPLY:
            raise oversized(f"more than {limits.CALLS_PER_REPLY} tool calls in one reply")
        self.count(len(call_id) + len(name))
        self.calls.append(OpenCall(self.add_part("call"), call_id, name))
        return self.calls[-1]

    def add_arguments(self, call: OpenCall, fragment: str) -> None:
        if fragment:
            self.count(len(fragment.encode()))
            call.fragments.append(fragment)

    def count(self, size: int) -> None:
        self.size += size
        if self.size > limits.REPLY_BYTES:
            raise oversized(f"a reply of more than {limits.REPLY_BYTES:,} bytes")

    def text_length(self) -> int:
        self.flush()
        return self._text.length

    def reasoning(self) -> str:
        self.flush(last=True)
        return "".join(self._reasoning.delivered)

    def flush(self, last: bool = False) -> None:
        for channel in (self._reasoning, self._text):
            if not channel.pieces:
                continue
            text = "".join(channel.pieces)
            channel.pieces.clear()
            if self.has_halves:
                text, held = (text, "") if last else surrogates.split_open_pair(text)
                channel.pieces.append(held)
                text = surrogates.mend(text)
            if text:
                self.count(len(text.encode()))
                channel.length += len(text)
                channel.delivered.append(text)
                channel.deliver(text)

    def reply(self, model: str, wire_format: str, tools: Sequence[ToolDefinition]) -> Reply:
        reply = Reply(model, reasoning=self.reasoning(), usage=self.usage)
        reply.text = "".join(self._text.delivered)
        if self.ending is Ending.REFUSED:
            reply.stop_reason = v1.STOP_REASON_REFUSAL
            return reply
        reply.calls = self._requested_calls(tools)
        if self.ending is Ending.CUT:
            reply.stop_reason = v1.STOP_REASON_MAX_TOKENS
        elif reply.calls:
            reply.stop_reason = v1.STOP_REASON_TOOL_CALLS
        elif not reply.text and self.ending is not Ending.NORMAL:
            raise malformed("sent an empty reply")
        if any(part.fields for part in self.parts):
            native = msgspec.json.encode(Native(wire_format, self.parts))
            reply.native = self._mended(native.decode()).encode()
        return reply

    def _requested_calls(self, tools: Sequence[ToolDefinition]) -> list[RequestedCall]:
        if not self.calls:
            return []
        if self.ending is Ending.CUT:
            last = self.calls[-1]
            if not last.name:
                self.calls.pop()
            elif not last.arguments.strip():
                last.fragments = ["{"]  # Cut before they began: that must not pass for `{}`.
        if not all(call.name for call in self.calls):
            raise malformed("sent a tool call with no name")
        names = {wire_name(tool.name): tool.name for tool in tools}
        return [
            RequestedCall(
                names.get(call.name) or self._mended(call.name),
                self._mended(call.arguments) if call.arguments.strip() else "{}",
                self._mended(call.id),
            )
            for call in self.calls
        ]

    def _mended(self, text: str) -> str:
        return surrogates.mend(text) if self.has_halves else text


def argument_text(raw: msgspec.Raw) -> str:
    """Arguments that came as a JSON string or as an object, with every digit kept."""
    data = bytes(raw)
    if data.startswith(b'"'):
        return msgspec.json.decode(data, type=str)
    return "" if data == b"null" else data.decode(errors="replace")
