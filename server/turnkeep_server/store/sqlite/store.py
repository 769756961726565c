"""The `Store` on SQLite: sends each call to the connection and thread that suit it."""

import asyncio
import secrets
import sqlite3
from collections.abc import Callable, Collection, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress
from functools import partial
from pathlib import Path
from typing import TypeVar

from turnkeep import v1
from turnkeep_server.core.log.head import Head
from turnkeep_server.core.rules.workers import QueuedCall
from turnkeep_server.store import turn_listing
from turnkeep_server.store.agents import AgentTable
from turnkeep_server.store.erasures import ErasureTable
from turnkeep_server.store.failures import store_unavailable
from turnkeep_server.store.rows import (
    ANY_TREE,
    ClaimRules,
    Commit,
    IndexedLog,
    ListedSession,
    Receipt,
    SessionQuery,
    TurnPlace,
    TurnQuery,
    WakeTimes,
)
from turnkeep_server.store.schedules import ScheduleTable
from turnkeep_server.store.search import SearchTable
from turnkeep_server.store.sqlite import file, leases, listing, reads, releases, turns
from turnkeep_server.store.sqlite.agents import SqliteAgentWrites
from turnkeep_server.store.sqlite.clock import Clock
from turnkeep_server.store.sqlite.erasures import SqliteErasureWrites, next_erasure_time
from turnkeep_server.store.sqlite.memories import sqlite_memories
from turnkeep_server.store.sqlite.outbox import sqlite_outbox, void_claims
from turnkeep_server.store.sqlite.schedules import SqliteScheduleWrites, next_schedule_time
from turnkeep_server.store.sqlite.search import SqliteSearchIndex
from turnkeep_server.store.sqlite.transactions import Growth, refusal_for
from turnkeep_server.store.sqlite.usage import sqlite_usage
from turnkeep_server.store.sqlite.users import SqliteUserWrites
from turnkeep_server.store.sqlite.writer import Writer
from turnkeep_server.store.users import Users

T = TypeVar("T")
_RECEIPTS_PER_DELETE = 500  # Few enough for the reserve of a full disk.
CLOCK_CHECK_SECONDS = 1.0


async def open_sqlite(url: str) -> "SqliteStore":
    path = file.path_of(url)
    try:
        with ExitStack() as resources:
            return SqliteStore(path, resources)
    except (sqlite3.Error, OSError) as error:
        raise file.cannot_open(path, error) from None


class SqliteStore:
    cluster = None

    def __init__(self, path: Path, resources: ExitStack) -> None:
        self.replica = secrets.token_hex(8)
        write_db = file.open_for_writing(path, resources)
        self._clock = Clock(write_db)
        self._clock.follow_system(may_jump=not leases.any_unfinished(write_db))
        write_db.execute("BEGIN IMMEDIATE")
        self._clock.save(write_db)
        leases.void_leases(write_db, self.now())
        void_claims(write_db, self.now())
        write_db.execute("COMMIT")
        self._loop_db = file.open_for_reading(path, resources)
        self._bulk_db = file.open_for_reading(path, resources)
        self._sums_db = file.open_for_reading(path, resources)
        self._leases = leases.Leases(self.replica)
        self._reader = ThreadPoolExecutor(1, "sqlite-reader")
        self._summer = ThreadPoolExecutor(1, "sqlite-sums")  # So that no turn waits for a report.
        self._writer = Writer(write_db, path, self._clock)
        fetch = partial(self._read, reads.portable)
        self.outbox = sqlite_outbox(fetch, self._writer, self.now)
        self.schedules = ScheduleTable(fetch, SqliteScheduleWrites(self._writer))
        self.agents = AgentTable(fetch, SqliteAgentWrites(self._writer))
        self.users = Users(fetch, SqliteUserWrites(self._writer))
        self.memories = sqlite_memories(fetch, self._writer)
        self.erasures = ErasureTable(fetch, SqliteErasureWrites(self._writer, self.now))
        self.usage = sqlite_usage(partial(self._read, reads.portable, is_sum=True), self._writer)
        self.search = SearchTable(fetch, SqliteSearchIndex(self._read, self._writer))
        self._resources = resources.pop_all()
        self._closing: asyncio.Future[None] | None = None
        self._commits_under_way = 0
        self._following = asyncio.create_task(self._follow_system_clock())

    def now(self) -> int:
        return self._clock.now()

    async def _follow_system_clock(self) -> None:
        while True:
            await asyncio.sleep(CLOCK_CHECK_SECONDS)
            with suppress(sqlite3.Error):
                is_busy = self._commits_under_way or leases.any_unfinished(self._loop_db)
                self._clock.follow_system(may_jump=not is_busy)

    def watch_disk(self, on_change: Callable[[bool], None]) -> None:
        self._writer.on_fullness = on_change
        if self._writer.is_full:
            on_change(True)

    async def commit(self, commit: Commit) -> None:
        self._commits_under_way += 1
        try:
            await self._writer.submit(commit)
        finally:
            self._commits_under_way -= 1

    async def head(self, session_id: str) -> Head | None:
        return self._look_up(reads.head, session_id)

    async def records(self, session_id: str, after: int, limit: int, max_bytes: int) -> list[bytes]:
        return await self._read(reads.records, session_id, after, limit, max_bytes)

    async def blob(
        self, session_id: str, blob_id: str, offset: int = 0, size: int | None = None
    ) -> bytes | None:
        return await self._read(reads.blob, session_id, blob_id, offset, size)

    async def blob_size(self, session_id: str, blob_id: str) -> int | None:
        return self._look_up(reads.blob_size, session_id, blob_id)

    async def session_for_key(self, owner: str, session_key: str) -> str | None:
        return self._look_up(reads.session_for_key, owner, session_key)

    async def receipt(self, owner: str, request_id: str) -> Receipt | None:
        return self._look_up(reads.receipt, owner, request_id)

    async def sessions(self, query: SessionQuery) -> tuple[list[ListedSession], bool]:
        return await self._read(listing.sessions, query)

    async def turns(self, query: TurnQuery) -> tuple[list[v1.TurnSummary], TurnPlace | None]:
        return await turn_listing.list_turns(partial(self._read, reads.portable), query)

    async def unindexed_logs(self, before: int | None, limit: int) -> list[tuple[int, str]]:
        return await turn_listing.unindexed_logs(partial(self._read, reads.portable), before, limit)

    async def index_logs(self, logs: Sequence[IndexedLog]) -> None:
        await self._writer.submit(Growth(partial(turns.index_logs, logs=logs)))

    async def release(self, root_id: str, version: int, tallies: Mapping[str, int]) -> None:
        await self._writer.submit(
            lambda db: releases.unlist_tree(db, root_id, version, tallies, self.now()), erase=True
        )

    async def forget_receipts(self, released_before: int) -> None:
        statement = f"""DELETE FROM receipts WHERE (owner, request_id) IN (
            SELECT owner, request_id FROM receipts WHERE root = 0 AND release_time < ?
            LIMIT {_RECEIPTS_PER_DELETE})"""
        while await self._writer.submit(
            lambda db: db.execute(statement, (released_before,)).rowcount == _RECEIPTS_PER_DELETE
        ):
            pass

    async def claim(
        self,
        limit: int,
        *,
        suspects: bool = False,
        rules: ClaimRules = ANY_TREE,
        low_limit: int | None = None,
    ) -> list[Head]:
        low = limit if low_limit is None else min(low_limit, limit)
        claimed = self._writer.submit(
            lambda db: self._leases.claim(db, limit, low, suspects, rules, self.now())
        )
        try:
            heads: list[Head] = await asyncio.shield(claimed)
        except asyncio.CancelledError:
            # Leases never expire here, so those that nobody hears of must go back.
            claimed.add_done_callback(self._undo_claim)
            raise
        return heads

    def _undo_claim(self, claimed: asyncio.Future[list[Head]]) -> None:
        if not claimed.exception() and not self._closing:
            self._hand_back([head.root_id for head in claimed.result()]).cancel()

    async def wake_times(self) -> WakeTimes:
        looks = (leases.next_wake_time, next_schedule_time, next_erasure_time)
        return WakeTimes(*(self._look_up(look) for look in looks))

    async def occupancy(self, owner: str, *, is_low_priority: bool = False) -> tuple[int, bool]:
        return self._look_up(leases.occupancy, owner, is_low_priority)

    async def tally(self, name: str, owner: str | None) -> int:
        return self._look_up(reads.tally, name, owner)

    async def owners(self) -> list[str]:
        return await self._read(reads.owners)

    async def hand_back(self, root_ids: Collection[str]) -> None:
        await self._hand_back(list(root_ids))

    def _hand_back(self, root_ids: list[str]) -> asyncio.Future[None]:
        return self._writer.submit(lambda db: self._leases.hand_back(db, root_ids, self.now()))

    async def waiting_calls(
        self, owner: str, queue: str, worker_ids: Collection[str], limit: int
    ) -> list[QueuedCall]:
        return await self._read(reads.waiting_calls, owner, queue, list(worker_ids), limit)

    async def note_heartbeat(self, call_id: str) -> None:
        statement = "UPDATE calls SET beat_time = ? WHERE call_id = ? AND taken"
        await self._writer.submit(lambda db: db.execute(statement, (self.now(), call_id)).rowcount)

    async def heartbeats(self, root_id: str) -> Mapping[str, int]:
        return self._look_up(reads.heartbeats, root_id)

    async def close(self) -> None:
        if not self._closing:
            self._following.cancel()
            self._writer.stop()
            self._closing = asyncio.get_running_loop().run_in_executor(None, self._finish)
        await asyncio.shield(self._closing)

    def _finish(self) -> None:
        self._reader.shutdown()
        self._sums_db.interrupt()
        self._summer.shutdown(cancel_futures=True)
        self._writer.join()
        self._resources.close()

    def _look_up(self, read: Callable[..., T], *arguments: object) -> T:
        """Reads a few rows on the event loop, which costs less than a trip to a thread."""
        self._check_open()
        try:
            return read(self._loop_db, *arguments)
        except sqlite3.Error as error:
            raise refusal_for(error) from None

    async def _read(self, read: Callable[..., T], *arguments: object, is_sum: bool = False) -> T:
        self._check_open()
        thread, db = (self._summer, self._sums_db) if is_sum else (self._reader, self._bulk_db)
        loop = asyncio.get_running_loop()
        try:
            return await loop.run_in_executor(thread, read, db, *arguments)
        except sqlite3.Error as error:
            raise refusal_for(error) from None

    def _check_open(self) -> None:
        if self._closing:
            raise store_unavailable("it is closed")
