"""Splits a server-sent event stream into the data of its events."""

import codecs

from turnkeep_server.core import limits
from turnkeep_server.models.wire.failures import ERROR_BODY_BYTES, oversized

_EVENT_BYTES = 2 * limits.REPLY_BYTES  # A whole reply may come as one event, with escapes.
_IGNORED = (b":", b"event:", b"id:", b"retry:")


class EventStream:
    def __init__(self) -> None:
        # Lines that are no part of an event. Some servers put an error there.
        self.stray = bytearray()
        self._line: list[bytes] = []
        self._data: list[bytes] = []
        self._held = 0
        self._after_carriage_return = False

    def feed(self, chunk: bytes) -> list[bytes]:
        events = []
        data = self._data
        for line in self._whole_lines(chunk):
            if line.startswith(b"data:"):
                data.append(line[5:])
            elif not line:
                if data:
                    events.append(b"\n".join(data))
                    data.clear()
            elif not line.startswith(_IGNORED):
                self._take_odd_line(line.removeprefix(codecs.BOM_UTF8))
        self._held = len(chunk) + (0 if events or not (data or self._line) else self._held)
        if self._held > _EVENT_BYTES:
            raise oversized(f"an event of more than {_EVENT_BYTES:,} bytes")
        return events

    def close(self) -> list[bytes]:
        """The last event, if no blank line followed it. It may be cut short."""
        return self.feed(b"\r\n\n")

    def _whole_lines(self, chunk: bytes) -> list[bytes]:
        if self._after_carriage_return:
            chunk = chunk.removeprefix(b"\n")
        self._after_carriage_return = chunk.endswith(b"\r")
        lines = chunk.splitlines()
        rest = lines.pop() if lines and not chunk.endswith((b"\n", b"\r")) else b""
        if lines and self._line:
            lines[0] = b"".join([*self._line, lines[0]])
            self._line.clear()
        if rest:
            self._line.append(rest)
        return lines

    def _take_odd_line(self, line: bytes) -> None:
        if line.startswith(b"data:"):
            self._data.append(line[5:])
        elif not line.startswith(_IGNORED):
            self.stray += line[: ERROR_BODY_BYTES - len(self.stray)]
