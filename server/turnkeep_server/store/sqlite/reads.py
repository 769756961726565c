"""The look-ups. None leaves a cursor open, because that would hold back checkpoints."""

import sqlite3
from collections.abc import Collection, Sequence
from contextlib import closing
from typing import Any

from turnkeep_server.core.log.head import Head
from turnkeep_server.core.rules.workers import QueuedCall
from turnkeep_server.store.rows import Receipt

_LAST_SEQUENCE = 0xFFFF_FFFF


def portable(db: sqlite3.Connection, sql: str, *values: object) -> list[Any]:
    """Runs a query that was written for both stores."""
    return db.execute(sql.replace("$schema.", "").replace("$", "?"), values).fetchall()


def head_from(row: Sequence[Any]) -> Head:
    found = Head(*row[:8])
    found.is_low_priority = bool(row[8])
    return found


def head(db: sqlite3.Connection, session_id: str) -> Head | None:
    rows = db.execute(
        """SELECT t.root_id, t.owner, version, generation, holder, crashes, format, home,
            is_low_priority, s.position, s.id, s.last_sequence
        FROM sessions AS named CROSS JOIN trees AS t ON t.root_id = named.root_id
        CROSS JOIN sessions AS s ON s.id = t.root_id OR s.root_id = t.root_id AND s.parent_id != ''
        WHERE named.id = ?""",
        (session_id,),
    ).fetchall()
    if not rows:
        return None
    found = head_from(rows[0])
    found.sequences = {row[10]: row[11] for row in sorted(rows)}
    return found


def records(
    db: sqlite3.Connection, session_id: str, after: int, limit: int, max_bytes: int
) -> list[bytes]:
    rows = db.execute(
        f"""SELECT data FROM sessions CROSS JOIN whole_records AS r
        ON r.id > (position << 32) + ? AND r.id <= (position << 32) + {_LAST_SEQUENCE}
        WHERE sessions.id = ? ORDER BY r.id LIMIT ?""",
        (min(after, _LAST_SEQUENCE), session_id, limit),
    )
    page: list[bytes] = []
    with closing(rows):
        for (data,) in rows:
            max_bytes -= len(data)
            if max_bytes < 0 and page:
                break
            page.append(data)
    return page


def blob(
    db: sqlite3.Connection, session_id: str, blob_id: str, offset: int, size: int | None
) -> bytes | None:
    db.execute("BEGIN")  # Or a release could give the row's id to another blob in between.
    try:
        rows = db.execute(
            """SELECT blobs.rowid FROM sessions CROSS JOIN blobs ON session = position
            WHERE sessions.id = ? AND blobs.id = ?""",
            (session_id, blob_id),
        ).fetchall()
        if not rows:
            return None
        with db.blobopen("blobs", "data", rows[0][0], readonly=True) as content:
            if offset >= len(content):
                return b""
            content.seek(offset)
            return content.read(-1 if size is None else min(size, len(content)))
    finally:
        db.rollback()


def blob_size(db: sqlite3.Connection, session_id: str, blob_id: str) -> int | None:
    rows = db.execute(
        """SELECT length(data) FROM sessions CROSS JOIN blobs ON session = position
        WHERE sessions.id = ? AND blobs.id = ?""",
        (session_id, blob_id),
    ).fetchall()
    return rows[0][0] if rows else None


def session_for_key(db: sqlite3.Connection, owner: str, session_key: str) -> str | None:
    query = "SELECT id FROM sessions WHERE owner = ? AND session_key = ?"
    rows = db.execute(query, (owner, session_key)).fetchall()
    return rows[0][0] if rows else None


def receipt(db: sqlite3.Connection, owner: str, request_id: str) -> Receipt | None:
    rows = db.execute(
        """SELECT digest, session_id, turn_id, root = 0 OR root IN (SELECT position FROM leftovers)
        FROM receipts WHERE owner = ? AND request_id = ?""",
        (owner, request_id),
    ).fetchall()
    if not rows:
        return None
    digest, session_id, turn_id, is_released = rows[0]
    if is_released:
        return Receipt(request_id, b"", "", "", released=True)
    return Receipt(request_id, digest, session_id, turn_id)


def waiting_calls(
    db: sqlite3.Connection, owner: str, queue: str, worker_ids: Collection[str], limit: int
) -> list[QueuedCall]:
    workers = {"", *worker_ids}
    rows = db.execute(
        f"""SELECT call_id, session_id, worker_id FROM calls INDEXED BY calls_by_queue
        WHERE owner = ? AND queue = ? AND taken = 0
            AND worker_id IN ({",".join("?" * len(workers))})
        ORDER BY place LIMIT ?""",
        [owner, queue, *workers, limit],
    ).fetchall()
    return [QueuedCall(call, session, queue, worker, False) for call, session, worker in rows]


def heartbeats(db: sqlite3.Connection, root_id: str) -> dict[str, int]:
    rows = db.execute(
        """SELECT call_id, CASE WHEN taken THEN beat_time WHEN worker_id != '' THEN (
            SELECT max(beat_time) FROM calls AS other WHERE other.owner = c.owner
                AND other.queue = c.queue AND other.taken = 1 AND other.worker_id = c.worker_id
        ) END FROM calls AS c WHERE root_id = ?""",
        (root_id,),
    ).fetchall()
    return {call_id: time for call_id, time in rows if time is not None}


def tally(db: sqlite3.Connection, name: str, owner: str | None) -> int:
    query, values = "SELECT coalesce(sum(total), 0) FROM tallies WHERE name = ?", [name]
    if owner is not None:
        query, values = f"{query} AND owner = ?", [name, owner]
    return int(db.execute(query, values).fetchall()[0][0])


def owners(db: sqlite3.Connection) -> list[str]:
    """It jumps from one owner to the next in the index, however many sessions each has."""
    rows = db.execute("""
        WITH RECURSIVE found (name) AS (
            SELECT min(owner) FROM sessions UNION ALL
            SELECT (SELECT min(owner) FROM sessions WHERE owner > name)
            FROM found WHERE name NOT NULL)
        SELECT name FROM found WHERE name NOT NULL""")
    return [name for (name,) in rows.fetchall()]
