"""`AgentWrites` on SQLite."""

import sqlite3
from dataclasses import dataclass

from turnkeep_server.store.agents import AgentRow
from turnkeep_server.store.sqlite.transactions import Growth
from turnkeep_server.store.sqlite.writer import Writer

_SAVE = """INSERT INTO agents VALUES (?1, ?2, ?3 + 1, ?4, ?5) ON CONFLICT (owner, id) DO UPDATE
    SET revision = ?3 + 1, current_version = ?4, last_version = ?5 WHERE revision = ?3"""


@dataclass(frozen=True)
class SqliteAgentWrites:
    _writer: Writer

    async def save(self, row: AgentRow, summary: bytes | None, data: bytes | None) -> bool:
        def write(db: sqlite3.Connection) -> bool:
            if not db.execute(_SAVE, row).rowcount:
                return False
            if data is not None:
                values = (row.owner, row.id, row.last_version, summary, data)
                db.execute("INSERT INTO agent_versions VALUES (?, ?, ?, ?, ?)", values)
            elif not row.current_version:
                db.execute("DELETE FROM agent_versions WHERE owner = ? AND id = ?", row[:2])
            return True

        return bool(await self._writer.submit(write if data is None else Growth(write)))
