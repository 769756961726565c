"""The `ErasureWrites` on SQLite. All may use a full disk's reserve, since an erasure makes room."""

import sqlite3
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from turnkeep_server.store.erasures import Erasure
from turnkeep_server.store.sqlite.writer import Writer


@dataclass(frozen=True)
class SqliteErasureWrites:
    _writer: Writer
    _now: Callable[[], int]

    async def begin(self, erasure: Erasure, wake_time: int) -> str:
        statement = """INSERT INTO erasures VALUES (?, ?, ?, ?) ON CONFLICT (owner, user_id)
            DO UPDATE SET wake_time = excluded.wake_time RETURNING id"""
        [(erasure_id,)] = await self._writer.submit(
            lambda db: db.execute(statement, (*erasure, wake_time)).fetchall()
        )
        return str(erasure_id)

    async def hold(self, erasure_id: str, wake_time: int, session_ids: Sequence[str]) -> bool:
        def write(db: sqlite3.Connection) -> bool:
            statement = "UPDATE erasures SET wake_time = ? WHERE id = ?"
            if is_there := db.execute(statement, (wake_time, erasure_id)).rowcount:
                rows = [(erasure_id, session_id) for session_id in session_ids]
                db.executemany("INSERT OR IGNORE INTO erased_sessions VALUES (?, ?)", rows)
            return bool(is_there)

        return bool(await self._writer.submit(write))

    async def spend_request_id(self, owner: str, request_id: str) -> None:
        statement = "INSERT OR IGNORE INTO receipts VALUES (?, ?, x'', '', '', 0, ?)"
        await self._for_each(statement, [(owner, request_id, self._now())])

    async def blank_entries(self, positions: Sequence[int]) -> None:
        statement = """UPDATE feed SET owner = '', session_id = '', turn_id = '', sequence = 0,
            kind = '', time = 0, label_digests = '' WHERE position = ?"""
        await self._for_each(statement, [(position,) for position in positions])

    async def drop_deliveries(self, ids: Sequence[str]) -> None:
        await self._for_each("DELETE FROM deliveries WHERE id = ?", [(each,) for each in ids])

    async def finish(self, erasure_id: str) -> None:
        def write(db: sqlite3.Connection) -> None:
            db.execute("DELETE FROM erased_sessions WHERE erasure = ?", (erasure_id,))
            db.execute("DELETE FROM erasures WHERE id = ?", (erasure_id,))

        await self._writer.submit(write, erase=True)

    async def _for_each(self, statement: str, rows: Sequence[tuple[object, ...]]) -> None:
        await self._writer.submit(lambda db: db.executemany(statement, rows).rowcount)


def next_erasure_time(db: sqlite3.Connection) -> int | None:
    time: int | None = db.execute("SELECT min(wake_time) FROM erasures").fetchall()[0][0]
    return time
