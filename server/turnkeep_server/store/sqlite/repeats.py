"""Leaves out of a record what an earlier one of the same commit already holds.

A turn's result repeats its last reply, and the records that mark its steps hold little but its id.
The view `whole_records` puts the same bytes back. Nothing is compressed, so whatever text the store
holds can still be found in its file.
"""

import re
from collections.abc import Iterator, Sequence

from google.protobuf.message import DecodeError

from turnkeep_server.stored.v1.record_pb2 import Record

_SMALL_BYTES = 128  # A record of this size is not worth parsing.
_TURN_ID = re.compile(rb"turn_\w+")
_PROBE_BYTES = 48  # To search for a long text costs far more than to compare it.


def without_repeats(records: Sequence[bytes]) -> Iterator[tuple[bytes, int, int, int, int]]:
    """Gives what is kept of each, the size of what is left out, and the offset where that belongs.

    Then come how many records back a whole one holds it, and the offset there.
    """
    source, source_index = b"", 0
    for index, data in enumerate(records):
        if source and (text := _likely_repeat(data)):
            probe = text[:_PROBE_BYTES]
            here, there = data.find(probe), source.find(probe)
            if there >= 0 and data.startswith(text, here) and source.startswith(text, there):
                rest = data[:here] + data[here + len(text) :]
                yield rest, len(text), here, index - source_index, there
                continue
        source, source_index = data, index
        yield data, 0, 0, 0, 0


def _likely_repeat(data: bytes) -> bytes:
    if len(data) <= _SMALL_BYTES:
        return found[0] if (found := _TURN_ID.search(data)) else b""
    try:
        return Record.FromString(data).event.turn_finished.result.output.encode()
    except DecodeError:
        return b""
