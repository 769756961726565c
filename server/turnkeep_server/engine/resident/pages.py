"""Reads a stored log a page at a time, so that a long one holds up nobody else."""

from collections.abc import AsyncIterator

from turnkeep_server.base import limits
from turnkeep_server.base.errors import session_not_found
from turnkeep_server.base.slices import in_slices
from turnkeep_server.core.log.records import parse_record
from turnkeep_server.store.store import Store
from turnkeep_server.stored.v1.record_pb2 import Record

_PAGE_BYTES = 256 * limits.KIB  # Small, as many may be reading before any has its memory.


async def stored_bytes(
    store: Store, session_id: str, last: int | None = None, *, after: int = 0
) -> AsyncIterator[tuple[int, bytes]]:
    """Each record's sequence and bytes, through the sequence `last` or to the end of the log."""
    sequence = after
    while last is None or sequence < last:
        limit = limits.PAGE_SIZE if last is None else min(last - sequence, limits.PAGE_SIZE)
        page = await store.records(session_id, sequence, limit, _PAGE_BYTES)
        if not page:
            if last is None:
                return
            raise session_not_found()
        async for data in in_slices(page):
            sequence += 1
            yield sequence, data


async def stored_records(
    store: Store, session_id: str, last: int, *, after: int = 0
) -> AsyncIterator[tuple[Record, int]]:
    """Each record with its size, through the sequence `last`."""
    async for sequence, data in stored_bytes(store, session_id, last, after=after):
        yield parse_record(data, session_id, sequence), len(data)
