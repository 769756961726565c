"""Finds blobs. A subagent's call or answer shows in the logs above it, but is stored only once."""

from turnkeep import v1
from turnkeep_server.core.errors import Refusal, quoted
from turnkeep_server.sessions.job import Job, outlasting_trouble
from turnkeep_server.sessions.live import LiveTree
from turnkeep_server.store.store import Store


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


async def whole_blob(job: Job, session_id: str, blob_id: str) -> bytes:
    data = await outlasting_trouble(
        lambda: read_blob(job.engine.store, job.live, session_id, blob_id)
    )
    job.live.size += len(data)
    return data
