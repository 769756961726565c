"""Lists turns, and indexes those that an older release stored.

A commit keeps the index up to date. An older release's commit does not, whether it was made before
an upgrade or by a replica that still runs beside this one, so those logs are read here.
"""

import asyncio
import time
from contextlib import suppress

from google.protobuf.message import DecodeError

from turnkeep import v1
from turnkeep_server.core.log.records import parse_record
from turnkeep_server.core.log.turn_index import TurnEntries
from turnkeep_server.engine.background import Background
from turnkeep_server.engine.resident.pages import stored_bytes
from turnkeep_server.store.rows import IndexedLog, TurnPlace, TurnQuery
from turnkeep_server.store.store import Store

PATIENCE_SECONDS = 2.0  # How long a listing waits for the index, before it says what it has.
_SESSIONS_PER_READ = 100
_TURNS_PER_WRITE = 500


class TurnListing:
    def __init__(self, store: Store, background: Background) -> None:
        self._store = store
        self._background = background
        self._indexing: asyncio.Task[None] | None = None

    def start_indexing(self) -> asyncio.Task[None]:
        if self._indexing is None or self._indexing.done():
            self._indexing = self._background.spawn(self._index_all())
        return self._indexing

    async def page(self, query: TurnQuery) -> tuple[list[v1.TurnSummary], TurnPlace | None, bool]:
        """Some turns, the place that the next page starts before, and whether any are missing."""
        deadline = time.monotonic() + (PATIENCE_SECONDS if query.before is None else 0)
        # A pass that was already under way may have left a log that grew, so one may not do.
        while (is_behind := await self._is_behind()) and (left := deadline - time.monotonic()) > 0:
            await asyncio.wait([self.start_indexing()], timeout=left)
        return *await self._store.turns(query), is_behind

    async def _is_behind(self) -> bool:
        return bool(await self._store.unindexed_logs(None, 1))

    async def _index_all(self) -> None:
        """Newest first. A log that grew while it was being read is left for the next listing."""
        before = None
        while found := await self._store.unindexed_logs(before, _SESSIONS_PER_READ):
            await self._index([session_id for _, session_id in found])
            before = found[-1][0]

    async def _index(self, session_ids: list[str]) -> None:
        logs: list[IndexedLog] = []
        for session_id in session_ids:
            logs.append(await self._read(session_id))
            is_enough = sum(len(log.turns) for log in logs) >= _TURNS_PER_WRITE
            if is_enough or session_id == session_ids[-1]:
                await self._store.index_logs(logs)
                logs = []

    async def _read(self, session_id: str) -> IndexedLog:
        entries, sequence = TurnEntries({}), 0
        async for sequence, data in stored_bytes(self._store, session_id):
            with suppress(DecodeError):  # One damaged record must not hide the other turns.
                entries.read(parse_record(data, session_id, sequence).event)
        return IndexedLog(session_id, sequence, entries.all())
