"""The `ScheduleWrites` on SQLite."""

import sqlite3
from dataclasses import dataclass

from turnkeep_server.store.schedules import TALLY, StoredSchedule
from turnkeep_server.store.sqlite.transactions import Growth
from turnkeep_server.store.sqlite.writer import Writer

_INSERT = """INSERT INTO schedules
    (owner, id, secret, version, wake_time, firing_time, summary, request)
    VALUES (?1, ?2, ?3, ?4 + 1, ?5, ?6, ?7, ?8) ON CONFLICT DO NOTHING"""
_UPDATE = """UPDATE schedules SET version = ?4 + 1, wake_time = ?5, firing_time = ?6, summary = ?7,
    request = coalesce(?8, request) WHERE owner = ?1 AND id = ?2 AND secret = ?3 AND version = ?4"""


@dataclass(frozen=True)
class SqliteScheduleWrites:
    _writer: Writer

    async def save(self, schedule: StoredSchedule, *, with_request: bool = False) -> bool:
        values, is_new = schedule.values(with_request=with_request), not schedule.version

        def write(db: sqlite3.Connection) -> bool:
            saved = db.execute(_INSERT if is_new else _UPDATE, values).rowcount
            if saved and is_new:
                _count(db, schedule.summary.owner, 1)
            return bool(saved)

        return bool(await self._writer.submit(Growth(write) if with_request else write))

    async def delete(self, owner: str, schedule_id: str) -> bool:
        def write(db: sqlite3.Connection) -> bool:
            statement = "DELETE FROM schedules WHERE id = ? AND owner = ?"
            if deleted := db.execute(statement, (schedule_id, owner)).rowcount:
                _count(db, owner, -1)
            return bool(deleted)

        return bool(await self._writer.submit(write))


def next_schedule_time(db: sqlite3.Connection) -> int | None:
    query = "SELECT min(wake_time) FROM schedules WHERE wake_time NOT NULL"
    time: int | None = db.execute(query).fetchall()[0][0]
    return time


def _count(db: sqlite3.Connection, owner: str, added: int) -> None:
    db.execute(
        """INSERT INTO tallies (name, owner, total) VALUES (?, ?, ?)
        ON CONFLICT (name, owner) DO UPDATE SET total = total + excluded.total""",
        (TALLY, owner, added),
    )
