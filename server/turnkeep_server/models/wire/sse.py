"""Splits a server-sent event stream into the data of its events."""

import codecs

from turnkeep_server.base import limits
from turnkeep_server.models.wire.failures import ERROR_BODY_BYTES, oversized

_EVENT_BYTES = 2 * limits.REPLY_BYTES  # A whole reply may come as one event, with escapes.
_IGNORED = (b":", b"event:", b"id:", b"retry:")


class EventStream:
    def __init__(self) -> None:
        # Lines that are no part of an event. Some servers put an error there.
        self.stray = bytearray()
        self._unended = bytearray()
        self._after_carriage_return = False

    @property
    def unended_bytes(self) -> int:
        return len(self._unended)

    def feed(self, chunk: bytes) -> list[bytes]:
        if self._after_carriage_return or b"\r" in chunk:
            chunk = self._with_line_feeds(chunk)
        if unended := self._unended:
            unended += chunk
            if unended.find(b"\n\n", -len(chunk) - 1) < 0:
                if len(unended) > _EVENT_BYTES:
                    raise oversized(f"an event of more than {_EVENT_BYTES:,} bytes")
                return []
            chunk = bytes(unended)
        blocks = chunk.split(b"\n\n")
        unended[:] = blocks.pop()
        events = []
        for block in blocks:
            # Nearly every event is one line of data, perhaps after its name.
            name, _, line = block.rpartition(b"\n")
            if line[:5] == b"data:" and (not name or (name[:6] == b"event:" and b"\n" not in name)):
                events.append(line[5:])
            elif data := self._data_lines(block):
                events.append(b"\n".join(data))
        return events

    def close(self) -> list[bytes]:
        """The last event, if no blank line followed it. It may be cut short."""
        return self.feed(b"\n\n\n") if self._unended else []

    def _with_line_feeds(self, chunk: bytes) -> bytes:
        if self._after_carriage_return:
            chunk = chunk.removeprefix(b"\n")
        self._after_carriage_return = chunk.endswith(b"\r")
        return chunk.replace(b"\r\n", b"\n").replace(b"\r", b"\n")

    def _data_lines(self, block: bytes) -> list[bytes]:
        data = []
        for line in block.removeprefix(codecs.BOM_UTF8).split(b"\n"):
            if line.startswith(b"data:"):
                data.append(line[5:])
            elif not line.startswith(_IGNORED):
                self.stray += line[: ERROR_BODY_BYTES - len(self.stray)]
        return data
