"""Leaves out of a record what an earlier one of the same commit already holds.

A turn's result repeats its last reply, and the records that mark its steps hold little but its id.
The view `whole_records` puts the same bytes back. Nothing is compressed, so whatever text the store
holds can still be found in its file.
"""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from google.protobuf.message import DecodeError

from turnkeep_server.stored.v1.record_pb2 import Record

# None of these says anything of its own, so the index for searches passes over what is cut.
_MARKS = {"turn_started", "iteration_started", "iteration_finished", "turn_finished"}


class Repeat(NamedTuple):
    size: int = 0  # Of what is left out. 0 if the record is whole.
    offset: int = 0  # Where it belongs.
    source_distance: int = 0  # How many records back a whole one holds it...
    source_offset: int = 0  # ...and where.


_NONE = Repeat()


def without_repeats(records: Sequence[bytes]) -> Iterator[tuple[bytes, Repeat]]:
    source, source_index = b"", 0
    for index, data in enumerate(records):
        text = _likely_repeat(data) if source else b""
        if text and (found := source.find(text)) >= 0 and (at := data.find(text)) >= 0:
            rest = data[:at] + data[at + len(text) :]
            yield rest, Repeat(len(text), at, index - source_index, found)
        else:
            source, source_index = data, index
            yield data, _NONE


def _likely_repeat(data: bytes) -> bytes:
    try:
        event = Record.FromString(data).event
    except DecodeError:
        return b""
    if event.WhichOneof("kind") not in _MARKS:
        return b""
    return (event.turn_finished.result.output or event.turn_id).encode()
