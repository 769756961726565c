"""Reads a provider's bytes into a reply."""

import contextlib
import functools

import msgspec

from turnkeep import v1
from turnkeep_server.base import limits
from turnkeep_server.core.log.conversation.messages import Message
from turnkeep_server.core.log.conversation.replies import Bill, Reply
from turnkeep_server.core.log.state import Tokens
from turnkeep_server.models.model import Draft, ModelError, Prompt
from turnkeep_server.models.quirks.table import Quirks
from turnkeep_server.models.wire import answers, failures, surrogates
from turnkeep_server.models.wire.assembly import Assembly, Ending, Pause
from turnkeep_server.models.wire.format import Format
from turnkeep_server.models.wire.native import Terms

_STREAM_BYTES = 16 * limits.REPLY_BYTES  # Frames are mostly envelope.
_UNREADABLE = (ValueError, RecursionError)  # msgspec's and Unicode's errors are ValueErrors.


class ReplyStream:
    """Each response is given to `begin`, `feed` and `end`. Most replies have only one."""

    def __init__(self, wire_format: Format, draft: Draft, prompt: Prompt) -> None:
        self._format = wire_format
        self._draft = draft
        self._tools = prompt.tools
        self._assembly = Assembly(draft, prompt.tools)
        self._follows_a_result = prompt.messages[-1].role == "tool"
        self._bills: list[Bill] = []  # One for each response.
        self._size = 0

    async def start_again(self, why: str) -> None:
        if self.has_begun:
            await self._draft.restart(why)
        self._assembly, self._bills = Assembly(self._draft, self._tools), []

    def begin(self, quirks: Quirks) -> None:
        assembly = self._assembly
        assembly.ending, assembly.pause, assembly.closed = None, None, False
        assembly.usage, assembly.long_cache_write_tokens = v1.Usage(), 0
        self._events = self._format.framing()
        self._reader = self._format.reader(assembly, quirks)

    @property
    def closed(self) -> bool:
        """The provider has sent its last frame."""
        return self._assembly.closed

    @property
    def has_begun(self) -> bool:
        return self._assembly.has_begun

    @property
    def is_long(self) -> bool:
        return self._assembly.size + self._events.unended_bytes > limits.LONG_REPLY_BYTES

    def feed(self, chunk: bytes) -> None:
        self._size += len(chunk)
        if self._size > _STREAM_BYTES:
            raise failures.oversized(f"a stream of more than {_STREAM_BYTES:,} bytes")
        try:
            self._read(self._events.feed(chunk))
        except _UNREADABLE as error:
            raise failures.malformed(f"sent an event that cannot be read: {error}") from None
        finally:
            self._assembly.flush()

    def end(self) -> Pause | None:
        """Says how to go on, if the reply is not yet whole."""
        # If the last event was cut short, what came before it decides.
        with contextlib.suppress(*_UNREADABLE):
            self._read(self._events.close())
        if not self.closed and self._assembly.ending is None:
            raise self._unfinished()
        try:
            self._reader.close()
        except _UNREADABLE as error:
            raise failures.malformed(f"sent a reply that cannot be read: {error}") from None
        self._bills.append(Bill(self._assembly.usage, self._assembly.long_cache_write_tokens))
        return self._assembly.pause if len(self._bills) < limits.REQUESTS_PER_REPLY else None

    def as_message(self, model: str) -> Message:
        """The reply so far."""
        native = self._assembly.native(self._format.name)
        return Message("assistant", self._assembly.text(), model=model, native=native)

    def reply(self, model: str, terms: Terms) -> Reply:
        assembly = self._assembly
        reply = assembly.reply(model, self._format.name, terms)
        reply.bills = self._bills
        usages = (bill.usage for bill in self._bills)
        reply.usage = functools.reduce(Tokens.plus, usages, Tokens()).as_usage()
        if reply.stop_reason != v1.STOP_REASON_END_TURN:
            return reply
        may_be_silent = self._follows_a_result and assembly.ending is Ending.NORMAL
        names = {*assembly.tool_names, *assembly.tool_names.values()}
        answers.check_answer(reply.text, names, may_be_silent=may_be_silent)
        return reply

    def _read(self, frames: list[bytes]) -> None:
        read, assembly = self._reader.read, self._assembly
        for frame in frames:
            if assembly.closed:
                return
            try:
                read(frame)
            except (msgspec.DecodeError, UnicodeDecodeError):
                self._read_odd(frame.strip())

    def _read_odd(self, frame: bytes) -> None:
        if frame == b"[DONE]":
            self._assembly.closed = True
        elif frame:
            self._assembly.has_halves = True
            self._reader.read(surrogates.disguise(frame.decode(errors="replace")).encode())

    def _unfinished(self) -> ModelError:
        if not self._events.stray:
            return failures.unavailable("closed the connection before the reply was complete")
        stray = failures.parse_error(bytes(self._events.stray).removeprefix(b"error:"))
        if isinstance(stray, list) or (isinstance(stray, dict) and "choices" not in stray):
            return failures.reported(stray)
        return failures.malformed(f"did not answer with an event stream: {stray}")
