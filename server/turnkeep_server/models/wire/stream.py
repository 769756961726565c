"""Reads one response's bytes into a reply."""

import contextlib
from collections.abc import Sequence

import msgspec

from turnkeep_server.base import limits
from turnkeep_server.core.log.replies import Reply
from turnkeep_server.models.model import Draft, ModelError, ToolDefinition
from turnkeep_server.models.wire import failures, surrogates
from turnkeep_server.models.wire.assembly import Assembly
from turnkeep_server.models.wire.format import Format
from turnkeep_server.models.wire.sse import EventStream

_STREAM_BYTES = 16 * limits.REPLY_BYTES  # Frames are mostly envelope.
_UNREADABLE = (ValueError, RecursionError)  # msgspec's and Unicode's errors are ValueErrors.


class ReplyStream:
    def __init__(self, wire_format: Format, draft: Draft) -> None:
        self._format = wire_format
        self._events = EventStream()
        self._assembly = Assembly(draft)
        self._reader = wire_format.reader(self._assembly)
        self._size = 0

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

    def finish(self, model: str, tools: Sequence[ToolDefinition]) -> Reply:
        # If the last event was cut short, what came before it decides.
        with contextlib.suppress(*_UNREADABLE):
            self._read(self._events.close())
        if not self.closed and self._assembly.ending is None:
            raise self._unfinished()
        try:
            self._reader.close()
        except _UNREADABLE as error:
            raise failures.malformed(f"sent usage that cannot be read: {error}") from None
        return self._assembly.reply(model, self._format.name, tools)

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
