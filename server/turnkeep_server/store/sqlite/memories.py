"""The `MemoryTable` on SQLite, whose index is FTS5."""

import sqlite3
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

from turnkeep_server.base import limits
from turnkeep_server.store.memories import MemoryRow, MemoryTable, Saving, User
from turnkeep_server.store.sql import Fetch
from turnkeep_server.store.sqlite.transactions import Growth
from turnkeep_server.store.sqlite.writer import Writer

_HITS = """SELECT wanted.key AS term, memory_terms.rowid AS place
    FROM json_each($3) AS wanted CROSS JOIN memory_terms WHERE memory_terms MATCH wanted.value"""
_OF_USER = "FROM memories WHERE owner = :owner AND user_id = :user_id"
_OBSTACLE = f"""SELECT CASE
    WHEN NOT EXISTS (SELECT 1 FROM sessions WHERE id = :session_id) THEN 'session_gone'
    WHEN (SELECT salt {_OF_USER} LIMIT 1) <> :salt THEN 'other_salt'
    WHEN EXISTS (SELECT 1 {_OF_USER} AND id = :id) THEN 'known'
    WHEN (SELECT count(*) {_OF_USER}) >= :most THEN 'full' END"""


def sqlite_memories(fetch: Fetch, writer: Writer) -> MemoryTable:
    return MemoryTable(fetch, _HITS, _Writes(writer))


@dataclass(frozen=True)
class _Writes:
    _writer: Writer

    async def add(self, row: MemoryRow) -> Saving:
        return Saving(await self._writer.submit(Growth(partial(_add, row=row))))

    async def delete(self, user: User, ids: Sequence[str]) -> int:
        return int(await self._writer.submit(partial(_delete, user=user, ids=ids)))


def _add(db: sqlite3.Connection, row: MemoryRow) -> str:
    [(obstacle,)] = db.execute(_OBSTACLE, row._asdict() | {"most": limits.MEMORIES}).fetchall()
    if obstacle:
        return str(obstacle)
    place = db.execute("INSERT INTO memories VALUES (NULL, ?, ?, ?, ?, ?, ?, ?, ?)", row).lastrowid
    db.execute("INSERT INTO memory_terms (rowid, terms) VALUES (?, ?)", (place, row.terms))
    return Saving.SAVED


def _delete(db: sqlite3.Connection, user: User, ids: Sequence[str]) -> int:
    deleted = db.execute(
        f"""DELETE FROM memories WHERE owner = ? AND user_id = ?
        AND id IN ({",".join("?" * len(ids))}) RETURNING place, terms""",
        (*user, *ids),
    ).fetchall()
    unindex = "INSERT INTO memory_terms (memory_terms, rowid, terms) VALUES ('delete', ?, ?)"
    db.executemany(unindex, sorted(deleted))
    return len(deleted)
