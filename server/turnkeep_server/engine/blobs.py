"""Finds blobs. A subagent's call or answer shows in the logs above it, but is stored only once."""

from turnkeep import v1
from turnkeep_server.base.errors import Refusal, quoted
from turnkeep_server.core.log import blob_parts
from turnkeep_server.engine.job import Reading, outlasting_trouble
from turnkeep_server.engine.resident.live import LiveTree
from turnkeep_server.store.store import Store


async def read_blob(
    store: Store,
    live: LiveTree,
    session_id: str,
    blob_id: str,
    offset: int = 0,
    size: int | None = None,
) -> bytes:
    if not blob_id.endswith(blob_parts.MARK):
        return await read_row(store, live, session_id, blob_id, offset, size)
    data = bytearray()
    for part_id, part_size in await parts_of(store, live, session_id, blob_id):
        wanted = None if size is None else size - len(data)
        if offset < part_size and wanted != 0:
            data += await read_row(store, live, session_id, part_id, offset, wanted)
        offset = max(offset - part_size, 0)
    return bytes(data)


async def parts_of(
    store: Store, live: LiveTree, session_id: str, blob_id: str
) -> list[tuple[str, int]]:
    """Their ids and sizes. Most blobs have none."""
    if not blob_id.endswith(blob_parts.MARK):
        return []
    return blob_parts.listed(await read_row(store, live, session_id, blob_id))


async def read_row(
    store: Store,
    live: LiveTree,
    session_id: str,
    blob_id: str,
    offset: int = 0,
    size: int | None = None,
) -> bytes:
    """The blob as it is stored, which for one in parts is their list."""
    for holder in _holders(live, session_id):
        if (data := await store.blob(holder, blob_id, offset, size)) is not None:
            return data
    raise _not_found(blob_id)


async def blob_size(store: Store, live: LiveTree, session_id: str, blob_id: str) -> int:
    if blob_id in live.blob_sizes:
        return live.blob_sizes[blob_id]
    if parts := await parts_of(store, live, session_id, blob_id):
        return sum(size for _, size in parts)
    for holder in _holders(live, session_id):
        if (size := await store.blob_size(holder, blob_id)) is not None:
            live.blob_sizes[blob_id] = size
            return size
    raise _not_found(blob_id)


async def whole_blob(reading: Reading, session_id: str, blob_id: str) -> bytes:
    return await blob_part(reading, session_id, blob_id, 0, None)


async def blob_part(
    reading: Reading, session_id: str, blob_id: str, offset: int, size: int | None
) -> bytes:
    return await outlasting_trouble(
        lambda: read_blob(reading.store, reading.live, session_id, blob_id, offset, size)
    )


def _holders(live: LiveTree, session_id: str) -> list[str]:
    return list(dict.fromkeys([session_id, *live.tree.sessions]))


def _not_found(blob_id: str) -> Refusal:
    return Refusal(v1.ERROR_REASON_BLOB_NOT_FOUND, f"this session has no blob {quoted(blob_id)}")
