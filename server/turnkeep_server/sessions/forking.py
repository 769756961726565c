"""Reads all that a fork takes from its source."""

from dataclasses import dataclass

from turnkeep_server.core import consults, forks, limits
from turnkeep_server.core.errors import session_not_found, too_large
from turnkeep_server.core.records import parse_record
from turnkeep_server.sessions.blobs import read_blob
from turnkeep_server.sessions.live import LiveTree
from turnkeep_server.store.store import Store
from turnkeep_server.stored.v1.record_pb2 import Origin, Record


@dataclass(frozen=True)
class Copy:
    origin: Origin
    records: list[Record]
    blobs: dict[str, bytes]


async def read_for_fork(
    store: Store, live: LiveTree, session_id: str, through_turn_id: str
) -> Copy:
    folded = live.folded(session_id)
    if folded.state.config.backend:
        raise consults.unsupported("keeps its own history, so its session cannot be forked")
    last = forks.last_sequence(folded.ledger, through_turn_id)
    size = 0

    def counted(data: bytes) -> bytes:
        nonlocal size
        if (size := size + len(data)) > limits.FORK_BYTES:
            raise too_large("session_id", size, limits.FORK_BYTES, "bytes or more to copy")
        return data

    log: list[Record] = []
    while len(log) < last:
        page = await store.records(session_id, len(log), last - len(log), limits.PAGE_BYTES)
        if not page:
            raise session_not_found()
        for data in page:
            log.append(parse_record(counted(data), session_id, len(log) + 1))
    records = forks.records_to_copy(folded.ledger, log)
    blob_ids = {each for record in records for each in forks.blob_ids(record.event)}
    origin = Origin(
        owner=folded.state.origin.owner,
        labels=folded.state.origin.labels,
        config=forks.requested_config(log),
        forked_from_session_id=session_id,
    )
    blobs = {each: counted(await read_blob(store, live, session_id, each)) for each in blob_ids}
    return Copy(origin, records, blobs)
