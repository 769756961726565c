"""Writes commits inside the writer's transaction.

Each statement gives up the GIL and must win it back from the event loop, so a batch of commits
takes one statement for each table, however many commits it has. A failure undoes the whole
transaction, so `OR FAIL` spares SQLite from copying pages in order to undo one statement.
"""

import re
import sqlite3
from collections import defaultdict
from collections.abc import Sequence
from functools import cache
from itertools import chain

from turnkeep_server.core.log.head import Head
from turnkeep_server.core.log.turn_index import TurnEntry
from turnkeep_server.core.rules.workers import QueuedCall
from turnkeep_server.store import usage
from turnkeep_server.store.failures import user_being_erased
from turnkeep_server.store.rows import Append, Commit
from turnkeep_server.store.sqlite.repeats import without_repeats
from turnkeep_server.store.store import Conflict

Row = tuple[object, ...]
_ROWS_PER_STATEMENT = 32  # Each count of rows is a statement to prepare and cache.

_ADD_TREES = """
    INSERT OR FAIL INTO trees (root_id, version, generation, holder, crashes, format, wake_time,
        home, is_low_priority, owner)
    VALUES {}"""
_CHANGE_TREES = """
    UPDATE OR FAIL trees
    SET version = column2, generation = column3, holder = column4, crashes = column5,
        format = column6, wake_time = column7, home = column8, is_low_priority = column9, due = 0
    FROM (VALUES {}) WHERE root_id = column1 AND version = column2 - 1"""
_ADD_SESSIONS = """
    INSERT OR FAIL INTO sessions (id, root_id, last_sequence, state, state_time,
        has_pending_approvals, config_sequence, summary, owner, parent_id, session_key, user_id,
        indexed_sequence)
    VALUES {}"""
_CHANGE_SESSIONS = """
    UPDATE OR FAIL sessions SET last_sequence = column3, state = column4, state_time = column5,
        has_pending_approvals = column6, config_sequence = column7, summary = column8,
        indexed_sequence = iif(indexed_sequence = last_sequence, column3, indexed_sequence)
    FROM (VALUES {}) WHERE id = column1 AND root_id = column2 AND last_sequence = column9"""
_RENAME_SESSIONS = """
    UPDATE OR FAIL sessions SET parent_id = column2, session_key = column3, user_id = column4
    FROM (VALUES {}) WHERE id = column1"""
_DROP_LABELS = """
    DELETE FROM labels WHERE session IN (
        SELECT position FROM (VALUES {}) CROSS JOIN sessions ON sessions.id = column1)"""
_WITH_SESSION = " FROM (VALUES {}) CROSS JOIN sessions ON sessions.id = column1"
_ADD_RECORDS = (
    """INSERT OR FAIL INTO records
    SELECT (position << 32) + column2, column3, column4, column5, column6, column7"""
    + _WITH_SESSION
)
_ADD_LABELS = "INSERT OR FAIL INTO labels SELECT position, column2, column3, owner" + _WITH_SESSION
_ADD_RECEIPTS = (
    "INSERT OR FAIL INTO receipts SELECT owner, column2, column3, column4, column5, position, NULL"
    + _WITH_SESSION
)
_ADD_TURNS = (
    """INSERT OR FAIL INTO turns (session, sequence, start_time, state, reason, ending, retried_by,
        create_time, opening, owner)
    SELECT position, column2, column3, column4, column5, column6, column7, column8, column9,
        owner"""
    + _WITH_SESSION
)
_CHANGE_TURNS = """
    UPDATE OR FAIL turns
    SET start_time = coalesce(column3, start_time), state = coalesce(column4, state),
        reason = coalesce(column5, reason), ending = coalesce(column6, ending),
        retried_by = coalesce(column7, retried_by)
    FROM (VALUES {})
    WHERE session = (SELECT position FROM sessions WHERE id = column1) AND sequence = column2"""
_ADD_USAGE = (
    "INSERT OR FAIL INTO usage SELECT position, owner, "
    + ", ".join(f"column{n}" for n in range(2, len(usage.COLUMNS.split())))
    + _WITH_SESSION
)
_GIVE_USAGE_TO_USER = """
    UPDATE OR FAIL usage SET user_id = column2 FROM (VALUES {})
    WHERE session = (SELECT position FROM sessions WHERE id = column1) AND user_id = ''"""
_ADD_ENTRIES = """
    INSERT OR FAIL INTO feed (owner, session_id, turn_id, sequence, kind, time, label_digests,
        stamp)
    VALUES {}"""
_ADD_DELIVERIES = """
    INSERT OR FAIL INTO deliveries (id, webhook, owner, session_id, turn_id, sequence, kind, time,
        body, since, wake_time)
    VALUES {}"""
_ADD_BLOB = "INSERT OR IGNORE INTO blobs SELECT position, ?, ? FROM sessions WHERE id = ?"
_ADD_TALLIES = """
    INSERT OR FAIL INTO tallies VALUES {} ON CONFLICT (name, owner) DO UPDATE
    SET total = total + excluded.total"""
_PUT_CALLS = """
    INSERT OR FAIL INTO calls (call_id, root_id, session_id, owner, queue, worker_id, taken,
        beat_time)
    VALUES {} ON CONFLICT (call_id, root_id) DO UPDATE
    SET worker_id = excluded.worker_id, taken = excluded.taken, beat_time = excluded.beat_time
    WHERE worker_id != excluded.worker_id OR taken != excluded.taken"""

# In the order in which they run. A key that is taken in one of the first is a conflict.
_MAY_CONFLICT = (
    *(_ADD_TREES, _CHANGE_TREES, _ADD_SESSIONS, _CHANGE_SESSIONS, _RENAME_SESSIONS, _DROP_LABELS),
    *(_ADD_LABELS, _ADD_RECORDS, _ADD_RECEIPTS),
)
_FOLLOWING = (
    *(_ADD_TURNS, _CHANGE_TURNS, _GIVE_USAGE_TO_USER, _ADD_USAGE, _ADD_TALLIES),
    *(_ADD_ENTRIES, _ADD_DELIVERIES),
)
_Batch = defaultdict[str, list[Row]]  # The rows for each statement.


def write_commits(db: sqlite3.Connection, commits: Sequence[Commit], now: int) -> None:
    """Raises `Conflict` if any of them conflicts; the transaction must then be rolled back."""
    batch: _Batch = defaultdict(list)
    for commit in commits:
        _gather_commit(batch, commit, now)
        for append in commit.appends:
            if append.new and append.new.user_id and append.session_id == commit.head.root_id:
                _refuse_if_being_erased(db, commit.head.owner, append.new.user_id)
            _gather_append(batch, commit.head, append)
    try:
        _write_batch(db, batch, _MAY_CONFLICT)
    except sqlite3.IntegrityError as error:
        if error.sqlite_errorname in ("SQLITE_CONSTRAINT_UNIQUE", "SQLITE_CONSTRAINT_PRIMARYKEY"):
            raise Conflict from None
        raise
    _write_batch(db, batch, _FOLLOWING)
    for commit in commits:
        for append in commit.appends:
            for blob_id, data in append.blobs.items():
                db.execute(_ADD_BLOB, (blob_id, data, append.session_id))
        if commit.queued_calls is not None:
            _replace_calls(db, commit.head, commit.queued_calls, now)


def add_tallies(db: sqlite3.Connection, tallies: Sequence[tuple[str, str, int]]) -> None:
    """Each is a name, an owner and an amount."""
    _write(db, _ADD_TALLIES, tallies)


def write_turns(db: sqlite3.Connection, session_id: str, turns: Sequence[TurnEntry]) -> None:
    batch: _Batch = defaultdict(list)
    _gather_turns(batch, session_id, turns)
    _write_batch(db, batch, _FOLLOWING)


def _gather_commit(batch: _Batch, commit: Commit, now: int) -> None:
    head = commit.head
    row: Row = (head.root_id, head.version, head.generation, head.holder, head.crashes, head.format)
    row += (commit.wake_time, head.home, int(head.is_low_priority))
    if head.version == 1:
        batch[_ADD_TREES].append((*row, head.owner))
    else:
        batch[_CHANGE_TREES].append(row)
    if r := commit.receipt:
        batch[_ADD_RECEIPTS].append((head.root_id, r.request_id, r.digest, r.session_id, r.turn_id))
    for name, amount in commit.tallies.items():
        batch[_ADD_TALLIES].append((name, head.owner, amount))
    if commit.outgoing:
        for entry in commit.outgoing.entries:
            batch[_ADD_ENTRIES].append((*entry, now))
        for delivery in commit.outgoing.deliveries:
            batch[_ADD_DELIVERIES].append((*delivery, now, now))


def _gather_append(batch: _Batch, head: Head, append: Append) -> None:
    _gather_session(batch, head, append)
    session_id, records = append.session_id, batch[_ADD_RECORDS]
    for sequence, stored in enumerate(without_repeats(append.records), append.first_sequence):
        records.append((session_id, sequence, *stored))
    _gather_turns(batch, session_id, append.turns)
    for entry in append.usage:
        batch[_ADD_USAGE].append((session_id, *usage.values_of(entry)))


def _gather_session(batch: _Batch, head: Head, append: Append) -> None:
    session_id, new, before = append.session_id, append.new, append.first_sequence - 1
    last = before + len(append.records)
    row: Row = (session_id, head.root_id, last, append.state, append.state_time)
    row += (int(append.has_pending_approvals), append.config_sequence, append.summary)
    if before or not new:
        batch[_CHANGE_SESSIONS].append((*row, before))
    if not new:
        return
    names = (new.parent_id, new.session_key or None, new.user_id)
    if before:
        batch[_RENAME_SESSIONS].append((session_id, *names))
        batch[_DROP_LABELS].append((session_id,))
        if new.user_id:
            batch[_GIVE_USAGE_TO_USER].append((session_id, new.user_id))
    else:
        batch[_ADD_SESSIONS].append((*row, head.owner, *names, last))
    for key, value in new.labels.items():
        batch[_ADD_LABELS].append((session_id, key, value.encode()))


def _gather_turns(batch: _Batch, session_id: str, turns: Sequence[TurnEntry]) -> None:
    for t in turns:
        row = (session_id, t.sequence, t.start_time, t.state, t.reason, t.ending, t.retried_by)
        if t.opening is None:
            batch[_CHANGE_TURNS].append(row)
        else:
            batch[_ADD_TURNS].append((*row, t.create_time, t.opening))


def _write_batch(db: sqlite3.Connection, batch: _Batch, templates: Sequence[str]) -> None:
    for template in templates:
        if rows := batch.get(template):
            missed = len(rows) - _write(db, template, rows)
            if missed and template in (_CHANGE_TREES, _CHANGE_SESSIONS):
                raise Conflict


def _refuse_if_being_erased(db: sqlite3.Connection, owner: str, user_id: str) -> None:
    query = "SELECT 1 FROM erasures WHERE owner = ? AND user_id = ?"
    if db.execute(query, (owner, user_id)).fetchall():
        raise user_being_erased()


def _replace_calls(
    db: sqlite3.Connection, head: Head, calls: Sequence[QueuedCall], now: int
) -> None:
    marks = ",".join("?" * len(calls))
    db.execute(
        f"DELETE FROM calls WHERE root_id = ? AND call_id NOT IN ({marks})",
        [head.root_id, *(call.call_id for call in calls)],
    )
    rows = [
        (c.call_id, head.root_id, c.session_id, head.owner, c.queue, c.worker_id, c.taken, now)
        for c in calls
    ]
    _write(db, _PUT_CALLS, rows)


def _write(db: sqlite3.Connection, template: str, rows: Sequence[Row]) -> int:
    """Runs the statement with the rows in place of `{}`, and counts the rows that it changed."""
    changed = 0
    for start in range(0, len(rows), _ROWS_PER_STATEMENT):
        some = rows[start : start + _ROWS_PER_STATEMENT]
        statement = _statement(template, len(some), len(some[0]))
        changed += db.execute(statement, list(chain.from_iterable(some))).rowcount
    return changed


@cache
def _statement(template: str, rows: int, columns: int) -> str:
    if rows == 1 and template.split()[0] == "UPDATE":  # With FROM, it makes a temporary table.
        return re.sub(r"\bcolumn(?=\d)", "?", template.replace("FROM (VALUES {})", ""))
    return template.format(",".join(["(?" + ",?" * (columns - 1) + ")"] * rows))
