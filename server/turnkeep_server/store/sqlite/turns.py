"""Fills in the index of turns for logs that an older release wrote."""

import sqlite3
from collections.abc import Sequence

from turnkeep_server.store.rows import IndexedLog
from turnkeep_server.store.sqlite.commits import write_turns


def index_logs(db: sqlite3.Connection, logs: Sequence[IndexedLog]) -> None:
    for log in logs:
        if positions := db.execute(
            """UPDATE sessions SET indexed_sequence = last_sequence
            WHERE id = ? AND last_sequence = ? RETURNING position""",
            (log.session_id, log.last_sequence),
        ).fetchall():
            db.execute("DELETE FROM turns WHERE session = ?", positions[0])
            write_turns(db, log.session_id, log.turns)
