"""Builds a reply out of a stream's pieces, whatever their format."""

import enum
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

import msgspec

from turnkeep import v1
from turnkeep_server.base import limits
from turnkeep_server.core.log.conversation.replies import Reply, RequestedCall
from turnkeep_server.models.model import Draft, ToolDefinition
from turnkeep_server.models.wire import surrogates
from turnkeep_server.models.wire.arguments import said_once
from turnkeep_server.models.wire.citations import Source, citations
from turnkeep_server.models.wire.failures import malformed, oversized
from turnkeep_server.models.wire.names import wire_name
from turnkeep_server.models.wire.native import Native, Part, Terms

_PART_BYTES = 256  # About what an empty part holds in memory.


class Ending(enum.Enum):
    """What the provider said of the reply's end."""

    NORMAL = enum.auto()
    CUT = enum.auto()
    REFUSED = enum.auto()
    OTHER = enum.auto()  # Enough to end a reply that has content, but not an empty one.


@dataclass(frozen=True, slots=True)
class Pause:
    """The reply goes on in another request: from this token, or with none, from what it holds."""

    token: str = ""


@dataclass(slots=True, eq=False)
class OpenCall:
    part: Part
    index: int
    id: str = ""
    name: str = ""
    fragments: list[str] = field(default_factory=list)
    undelivered: list[str] = field(default_factory=list)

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
    def __init__(self, draft: Draft, tools: Sequence[ToolDefinition]) -> None:
        self._draft = draft
        # The tools' own names, by the names that the provider knows.
        self.tool_names = {wire_name(tool.name): tool.name for tool in tools}
        self._growing: dict[OpenCall, None] = {}  # The calls of which the draft lacks something.
        self._sources: list[Source] = []
        self._text = _Channel(draft.add_text)
        self._reasoning = _Channel(draft.add_reasoning)
        # Bound appends, as these run once for every token.
        self.add_text = self._text.pieces.append
        self.add_reasoning = self._reasoning.pieces.append
        self.calls: list[OpenCall] = []
        self.parts: list[Part] = []
        self.shows_arguments = True  # Until it is in doubt which call has which index.
        self.usage = v1.Usage()  # This and the next are of the response that is being read.
        self.long_cache_write_tokens = 0
        self.ending: Ending | None = None
        self.pause: Pause | None = None
        self.stop_detail = ""
        self.refuses_input = False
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
        self.calls.append(OpenCall(self.add_part("call"), len(self.calls), call_id, name))
        self._growing[self.calls[-1]] = None
        return self.calls[-1]

    def add_arguments(self, call: OpenCall, fragment: str) -> None:
        if fragment:
            self.count(len(fragment.encode()))
            call.fragments.append(fragment)
            call.undelivered.append(fragment)
            self._growing[call] = None

    def set_arguments(self, call: OpenCall, whole: str) -> None:
        """The provider's last word. The draft gets the rest of it, if it has a true beginning."""
        if whole.startswith(so_far := call.arguments):
            self.add_arguments(call, whole[len(so_far) :])
        else:
            self.count(len(whole))
            call.fragments = [whole]

    def cite(self, source: Source) -> None:
        if source.is_a_web_page and len(self._sources) < limits.CITATIONS:
            self._sources.append(source)

    def count(self, size: int) -> None:
        self.size += size
        if self.size > limits.REPLY_BYTES:
            raise oversized(f"a reply of more than {limits.REPLY_BYTES:,} bytes")

    def text_length(self) -> int:
        self.flush()
        return self._text.length

    def text(self) -> str:
        self.flush(last=True)
        return "".join(self._text.delivered)

    def reasoning(self) -> str:
        self.flush(last=True)
        return "".join(self._reasoning.delivered)

    def flush(self, last: bool = False) -> None:
        for channel in (self._reasoning, self._text):
            if channel.pieces and (text := self._take(channel.pieces, last)):
                self.count(len(text.encode()))
                channel.length += len(text)
                channel.delivered.append(text)
                channel.deliver(text)
        if self._growing and self.shows_arguments:
            for call in [call for call in self._growing if call.name]:
                del self._growing[call]
                text = self._take(call.undelivered, last)
                self._draft.add_arguments(call.index, self._name_of(call), text)

    def _take(self, pieces: list[str], last: bool) -> str:
        """Empties the list, but for half of a surrogate pair whose other half may yet come."""
        text = "".join(pieces)
        pieces.clear()
        if self.has_halves:
            text, held = (text, "") if last else surrogates.split_open_pair(text)
            pieces.append(held)
        return self._mended(text)

    def reply(self, model: str, wire_format: str, terms: Terms) -> Reply:
        reply = Reply(model, self.text(), self.reasoning())
        if self.ending is Ending.REFUSED:
            reply.stop_reason = v1.STOP_REASON_REFUSAL
            reply.stop_detail = self._mended(self.stop_detail)
            reply.refuses_input = self.refuses_input
            return reply
        reply.calls = self._requested_calls()
        if self.ending is Ending.CUT:
            reply.stop_reason = v1.STOP_REASON_MAX_TOKENS
        elif reply.calls:
            reply.stop_reason = v1.STOP_REASON_TOOL_CALLS
        if self._sources:
            reply.citations = citations(self._sources, reply.text, self._mended)
        reply.native = self.native(wire_format, terms if terms != Terms() else None)
        return reply

    def native(self, wire_format: str, terms: Terms | None = None) -> bytes:
        if terms is None and not any(part.fields for part in self.parts):
            return b""
        native = msgspec.json.encode(Native(wire_format, self.parts, terms))
        return self._mended(native.decode()).encode()

    def _name_of(self, call: OpenCall) -> str:
        return self.tool_names.get(call.name) or self._mended(call.name)

    def _requested_calls(self) -> list[RequestedCall]:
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
        return [
            RequestedCall(
                self._name_of(call),
                said_once(self._mended(call.arguments)) if call.arguments.strip() else "{}",
                self._mended(call.id),
            )
            for call in self.calls
        ]

    def _mended(self, text: str) -> str:
        return surrogates.mend(text) if self.has_halves else text
