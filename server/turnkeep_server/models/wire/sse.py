"""Splits a server-sent event stream into the data of its events."""

import codecs
import operator

from turnkeep_server.base import limits
from turnkeep_server.models.wire.failures import ERROR_BODY_BYTES, oversized

_EVENT_BYTES = 2 * limits.REPLY_BYTES  # A whole reply may come as one event, with escapes.
_IGNORED = (b":", b"event:", b"id:", b"retry:")
_value = operator.itemgetter(slice(len(b"data:"), None))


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
        end = chunk.rfind(b"\n\n")
        if end < 0:
            unended[:] = chunk
            return []
        whole, unended[:] = chunk[:end], chunk[end + 2 :]
        if data := _data_if_regular(whole):
            return data
        return [b"\n".join(each) for each in map(self._data_lines, whole.split(b"\n\n")) if each]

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


def _data_if_regular(events: bytes) -> list[bytes]:
    """Nearly always, every event is one line of data, and either all have a name or none has.

    Slices check that at a third of the cost of a loop.
    """
    lines = events.split(b"\n")
    step = 3 if events.startswith(b"event:") else 2
    data, blanks = lines[step - 2 :: step], lines[step - 1 :: step]
    if (len(lines) + 1) % step or any(blanks) or not _all_begin(data, b"data:"):
        return []
    return list(map(_value, data)) if step == 2 or _all_begin(lines[::3], b"event:") else []


def _all_begin(lines: list[bytes], field: bytes) -> bool:
    return min(lines).startswith(field) and max(lines).startswith(field)
