"""Releases trees, in two steps: one small transaction unlists a tree, and others erase the rest.

Erasing a row writes as much to the WAL as the row holds. Done a piece at a time, it fits into
whatever room a full disk has left.
"""

import sqlite3
from collections.abc import Mapping
from typing import NamedTuple

from turnkeep_server.store.sqlite.commits import add_tallies
from turnkeep_server.store.store import Conflict

_ROW_BYTES = 1024  # What a row's removal writes besides its data.
_RECEIPT_BYTES = 4096  # Receipts lie scattered, so each one changes pages of its own.
_TURN_BYTES = 8192  # So do a turn's entries in the indexes.
_ROWS_OF_SESSION = {
    "records": "id >= :position << 32 AND id < (:position + 1) << 32",
    "blobs": "session = :position",
}


class Progress(NamedTuple):
    """How much has been zeroed of a value that is too large for one piece."""

    table: str = ""
    row: int = 0
    zeroed: int = 0


def unlist_tree(
    db: sqlite3.Connection, root_id: str, version: int, tallies: Mapping[str, int], now: int
) -> None:
    """From here on no read finds the tree, and its receipts count as released."""
    statement = "DELETE FROM trees WHERE root_id = ? AND version = ? RETURNING owner"
    if not (deleted := db.execute(statement, (root_id, version)).fetchall()):
        raise Conflict
    add_tallies(db, [(name, deleted[0][0], value) for name, value in tallies.items()])
    db.execute("DELETE FROM calls WHERE root_id = ?", (root_id,))
    positions = db.execute(
        "SELECT position FROM sessions WHERE id = ? OR root_id = ? AND parent_id != ''",
        (root_id, root_id),
    ).fetchall()
    db.executemany("DELETE FROM labels WHERE session = ?", positions)
    db.executemany("DELETE FROM sessions WHERE position = ?", positions)
    db.executemany("INSERT INTO leftovers VALUES (?, ?)", [(p, now) for (p,) in positions])


def erase_piece(db: sqlite3.Connection, piece_bytes: int, progress: Progress) -> Progress | None:
    """Erases about that much of what unlisted trees have left. None once nothing is left."""
    room = piece_bytes
    while found := db.execute("SELECT position, release_time FROM leftovers LIMIT 1").fetchall():
        [(position, release_time)] = found
        if (freed := forget_words(db, position)) and (room := room - 2 * freed) < _RECEIPT_BYTES:
            return Progress()
        room -= _RECEIPT_BYTES * _blank_receipts(db, position, release_time, room // _RECEIPT_BYTES)
        if room < _RECEIPT_BYTES:
            return Progress()
        room -= _TURN_BYTES * _delete_turns(db, position, room // _TURN_BYTES)
        if room < _TURN_BYTES:
            return Progress()
        for table, condition in _ROWS_OF_SESSION.items():
            rows = db.execute(
                f"SELECT rowid, length(data) FROM {table} WHERE {condition} LIMIT :most",
                {"position": position, "most": room // _ROW_BYTES + 1},
            ).fetchall()
            fitting = []
            for row, size in rows:
                if size + _ROW_BYTES > room:
                    break
                room -= size + _ROW_BYTES
                fitting.append((row,))
            db.executemany(f"DELETE FROM {table} WHERE rowid = ?", fitting)
            if len(fitting) < len(rows):
                row = rows[len(fitting)][0]
                zeroed = progress.zeroed if progress[:2] == (table, row) else 0
                return _zero_more(db, Progress(table, row, zeroed), room)
        db.execute("DELETE FROM leftovers WHERE position = ?", (position,))
    return None


def forget_words(db: sqlite3.Connection, session: int) -> int:
    """Takes a session out of the index for searches, and gives the size of its terms."""
    statement = "DELETE FROM session_words WHERE session = ? RETURNING session, terms"
    deleted = db.execute(statement, (session,)).fetchall()
    unindex = "INSERT INTO session_terms (session_terms, rowid, terms) VALUES ('delete', ?, ?)"
    db.executemany(unindex, deleted)
    return sum(len(terms) for _, terms in deleted)


def _blank_receipts(db: sqlite3.Connection, root: int, release_time: int, most: int) -> int:
    return db.execute(
        """UPDATE receipts SET digest = x'', session_id = '', turn_id = '', root = 0,
            release_time = ?
        WHERE (owner, request_id) IN (
            SELECT owner, request_id FROM receipts WHERE root = ? LIMIT ?)""",
        (release_time, root, most),
    ).rowcount


def _delete_turns(db: sqlite3.Connection, session: int, most: int) -> int:
    return db.execute(
        """DELETE FROM turns WHERE session = :session AND sequence IN (
            SELECT sequence FROM turns WHERE session = :session LIMIT :most)""",
        {"session": session, "most": most},
    ).rowcount


def _zero_more(db: sqlite3.Connection, progress: Progress, most: int) -> Progress:
    table, row, zeroed = progress
    with db.blobopen(table, "data", row) as value:
        size = len(value)
        value.seek(zeroed)
        value.write(bytes(min(most, size - zeroed)))
    if zeroed + most < size:
        return Progress(table, row, zeroed + most)
    # Its pages are all zeros now, so they can be freed without being written once more.
    db.execute("PRAGMA secure_delete = FAST")
    try:
        db.execute(f"UPDATE {table} SET data = x'' WHERE rowid = ?", (row,))
    finally:
        db.execute("PRAGMA secure_delete = ON")
    return Progress()
