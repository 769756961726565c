"""Finds blobs. A subagent's call or answer shows in the logs above it, but is stored only once."""

from turnkeep import v1
from turnkeep_server.base.errors import Refusal, quoted
from turnkeep_server.engine.job import Job, outlasting_trouble
from turnkeep_server.engine.live import LiveTree
from turnkeep_server.store.store import Store

_PIECE = 1 << 17
_LARGEST_BLOB = 1 << 30  # Neither database takes a longer value.


async def read_blob(
    store: Store,
    live: LiveTree,
    session_id: str,
    blob_id: str,
    offset: int = 0,
    size: int | None = None,
) -> bytes:
    for holder in dict.fromkeys([session_id, *live.tree.sessions]):
        if (data := await store.blob(holder, blob_id, offset, size)) is not None:
            return data
    raise Refusal(v1.ERROR_REASON_BLOB_NOT_FOUND, f"this session has no blob {quoted(blob_id)}")


async def blob_size(store: Store, live: LiveTree, session_id: str, blob_id: str) -> int:
    """Finds the blob's end by halving, so that it holds only a small piece at a time."""
    if blob_id not in live.blob_sizes:
        least, most, offset = 0, _LARGEST_BLOB, 0
        while least < most:
            read = len(await read_blob(store, live, session_id, blob_id, offset, _PIECE))
            if read:
                least = offset + read
            if read < _PIECE:
                most = offset + read
            offset = max(least, min(4 * least, (least + most - _PIECE) // 2))
        live.blob_sizes[blob_id] = least
    return live.blob_sizes[blob_id]


async def whole_blob(job: Job, session_id: str, blob_id: str) -> bytes:
    return await blob_part(job, session_id, blob_id, 0, None)


async def blob_part(
    job: Job, session_id: str, blob_id: str, offset: int, size: int | None
) -> bytes:
    return await outlasting_trouble(
        lambda: read_blob(job.store, job.live, session_id, blob_id, offset, size)
    )
