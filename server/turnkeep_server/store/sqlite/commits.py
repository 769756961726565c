"""Writes commits inside the writer's transaction.

Each statement gives up the GIL and must win it back from the event loop, so a batch of commits
takes one statement for each table, however many commits it has.
"""

import sqlite3
from collections.abc import Sequence
from itertools import chain

from turnkeep_server.core.log.head import Head
from turnkeep_server.core.log.turn_index import TurnEntry
from turnkeep_server.core.rules.workers import QueuedCall
from turnkeep_server.store import usage
from turnkeep_server.store.failures import user_being_erased
from turnkeep_server.store.rows import Commit
from turnkeep_server.store.sqlite.repeats import without_repeats
from turnkeep_server.store.store import Conflict

Row = tuple[object, ...]
_ROWS_PER_STATEMENT = 32  # Each count of rows is a statement to prepare and cache.

_ADD_TREES = """
    INSERT INTO trees (root_id, version, generation, holder, crashes, format, wake_time, home,
        is_low_priority, owner)
    VALUES {}"""
_CHANGE_TREES = """
    UPDATE trees SET version = column2, generation = column3, holder = column4, crashes = column5,
        format = column6, wake_time = column7, home = column8, is_low_priority = column9, due = 0
    FROM (VALUES {}) WHERE root_id = column1 AND version = column2 - 1"""
_ADD_SESSIONS = """
    INSERT INTO sessions (id, root_id, last_sequence, state, state_time, has_pending_approvals,
        config_sequence, summary, owner, parent_id, session_key, user_id, indexed_sequence)
    VALUES {}"""
_CHANGE_SESSIONS = """
    UPDATE sessions SET last_sequence = column3, state = column4, state_time = column5,
        has_pending_approvals = column6, config_sequence = column7, summary = column8,
        indexed_sequence = iif(indexed_sequence = last_sequence, column3, indexed_sequence)
    FROM (VALUES {}) WHERE id = column1 AND root_id = column2 AND last_sequence = column9"""
_RENAME_SESSIONS = """
    UPDATE sessions SET parent_id = column2, session_key = column3, user_id = column4
    FROM (VALUES {}) WHERE id = column1"""
_DROP_LABELS = """
    DELETE FROM labels WHERE session IN (
        SELECT position FROM (VALUES {}) CROSS JOIN sessions ON sessions.id = column1)"""
_WITH_SESSION = " FROM (VALUES {}) CROSS JOIN sessions ON sessions.id = column1"
_ADD_RECORDS = (
    """INSERT INTO records
    SELECT (position << 32) + column2, column3, column4, column5, column6, column7"""
    + _WITH_SESSION
)
_ADD_LABELS = "INSERT INTO labels SELECT position, column2, column3, owner" + _WITH_SESSION
_ADD_RECEIPTS = (
    "INSERT INTO receipts SELECT owner, column2, column3, column4, column5, position, NULL"
    + _WITH_SESSION
)
_ADD_TURNS = (
    """INSERT INTO turns (session, sequence, start_time, state, reason, ending, retried_by,
        create_time, opening, owner)
    SELECT position, column2, column3, column4, column5, column6, column7, column8, column9,
        owner"""
    + _WITH_SESSION
)
_CHANGE_TURNS = """
    UPDATE turns SET start_time = coalesce(column3, start_time), state = coalesce(column4, state),
        reason = coalesce(column5, reason), ending = coalesce(column6, ending),
        retried_by = coalesce(column7, retried_by)
    FROM (VALUES {})
    WHERE session = (SELECT position FROM sessions WHERE id = column1) AND sequence = column2"""
_ADD_USAGE = (
    "INSERT INTO usage SELECT position, owner, "
    + ", ".join(f"column{n}" for n in range(2, len(usage.COLUMNS.split())))
    + _WITH_SESSION
)
_GIVE_USAGE_TO_USER = """
    UPDATE usage SET user_id = column2 FROM (VALUES {})
    WHERE session = (SELECT position FROM sessions WHERE id = column1) AND user_id = ''"""
_ADD_ENTRIES = """
    INSERT INTO feed (owner, session_id, turn_id, sequence, kind, time, label_digests, stamp)
    VALUES {}"""
_ADD_DELIVERIES = """
    INSERT INTO deliveries (id, webhook, owner, session_id, turn_id, sequence, kind, time, body,
        since, wake_time)
    VALUES {}"""
_ADD_BLOB = "INSERT OR IGNORE INTO blobs SELECT position, ?, ? FROM sessions WHERE id = ?"
_ADD_TALLIES = """
    INSERT INTO tallies VALUES {} ON CONFLICT (name, owner) DO UPDATE
    SET total = total + excluded.total"""
_PUT_CALLS = """
    INSERT INTO calls (call_id, root_id, session_id, owner, queue, worker_id, taken, beat_time)
    VALUES {} ON CONFLICT (call_id, root_id) DO UPDATE
    SET worker_id = excluded.worker_id, taken = excluded.taken, beat_time = excluded.beat_time
    WHERE worker_id != excluded.worker_id OR taken != excluded.taken"""


def write_commits(db: sqlite3.Connection, commits: Sequence[Commit], now: int) -> None:
    """Raises `Conflict` if any of them conflicts; the transaction must then be rolled back."""
    try:
        _write_heads(db, commits)
        _write_sessions(db, commits)
        _write_contents(db, commits)
    except sqlite3.IntegrityError as error:
        if error.sqlite_errorname in ("SQLITE_CONSTRAINT_UNIQUE", "SQLITE_CONSTRAINT_PRIMARYKEY"):
            raise Conflict from None
        raise
    write_turns(db, [(a.session_id, turn) for c in commits for a in c.appends for turn in a.turns])
    used = [
        (a.session_id, *usage.values_of(e)) for c in commits for a in c.appends for e in a.usage
    ]
    _write(db, _ADD_USAGE, used)
    tallies = [(name, c.head.owner, value) for c in commits for name, value in c.tallies.items()]
    add_tallies(db, tallies)
    outgoing = [commit.outgoing for commit in commits if commit.outgoing]
    _write(db, _ADD_ENTRIES, [(*entry, now) for each in outgoing for entry in each.entries])
    _write(db, _ADD_DELIVERIES, [(*new, now, now) for each in outgoing for new in each.deliveries])
    for commit in commits:
        if commit.queued_calls is not None:
            _replace_calls(db, commit.head, commit.queued_calls, now)


def add_tallies(db: sqlite3.Connection, tallies: Sequence[tuple[str, str, int]]) -> None:
    """Each is a name, an owner and an amount."""
    _write(db, _ADD_TALLIES, tallies)


def write_turns(db: sqlite3.Connection, turns: Sequence[tuple[str, TurnEntry]]) -> None:
    """Each is a session's id and an entry."""
    added: list[Row] = []
    changed: list[Row] = []
    for session_id, t in turns:
        row = (session_id, t.sequence, t.start_time, t.state, t.reason, t.ending, t.retried_by)
        if t.opening is None:
            changed.append(row)
        else:
            added.append((*row, t.create_time, t.opening))
    _write(db, _ADD_TURNS, added)
    _write(db, _CHANGE_TURNS, changed)


def _write_heads(db: sqlite3.Connection, commits: Sequence[Commit]) -> None:
    added: list[Row] = []
    changed: list[Row] = []
    for commit in commits:
        head = commit.head
        row = (head.root_id, head.version, head.generation, head.holder, head.crashes, head.format)
        if head.version == 1:
            added.append((*row, commit.wake_time, head.home, head.is_low_priority, head.owner))
        else:
            changed.append((*row, commit.wake_time, head.home, head.is_low_priority))
    _write(db, _ADD_TREES, added)
    if _write(db, _CHANGE_TREES, changed) != len(changed):
        raise Conflict


def _write_sessions(db: sqlite3.Connection, commits: Sequence[Commit]) -> None:
    added: list[Row] = []
    changed: list[Row] = []
    renamed: list[Row] = []
    for commit in commits:
        for append in commit.appends:
            before = append.first_sequence - 1
            last = before + len(append.records)
            row = (
                append.session_id,
                commit.head.root_id,
                last,
                append.state,
                append.state_time,
                int(append.has_pending_approvals),
                append.config_sequence,
                append.summary,
            )
            new = append.new
            if new and new.user_id and append.session_id == commit.head.root_id:
                _refuse_if_being_erased(db, commit.head.owner, new.user_id)
            names = (new.parent_id, new.session_key or None, new.user_id) if new else ()
            if names and not before:
                added.append((*row, commit.head.owner, *names, last))
            else:
                changed.append((*row, before))
                if names:
                    renamed.append((append.session_id, *names))
    _write(db, _ADD_SESSIONS, added)
    if _write(db, _CHANGE_SESSIONS, changed) != len(changed):
        raise Conflict
    if renamed:
        _write(db, _RENAME_SESSIONS, renamed)
        _write(db, _DROP_LABELS, [row[:1] for row in renamed])
        _write(db, _GIVE_USAGE_TO_USER, [(row[0], row[3]) for row in renamed if row[3]])


def _refuse_if_being_erased(db: sqlite3.Connection, owner: str, user_id: str) -> None:
    query = "SELECT 1 FROM erasures WHERE owner = ? AND user_id = ?"
    if db.execute(query, (owner, user_id)).fetchall():
        raise user_being_erased()


def _write_contents(db: sqlite3.Connection, commits: Sequence[Commit]) -> None:
    records: list[Row] = []
    labels: list[Row] = []
    receipts: list[Row] = []
    for commit in commits:
        for append in commit.appends:
            session_id = append.session_id
            shortened = without_repeats(append.records)
            for sequence, (data, repeat) in enumerate(shortened, append.first_sequence):
                records.append((session_id, sequence, data, *repeat))
            if append.new:
                labels += [(session_id, k, v.encode()) for k, v in append.new.labels.items()]
            for blob_id, data in append.blobs.items():
                db.execute(_ADD_BLOB, (blob_id, data, session_id))
        if r := commit.receipt:
            receipts.append((commit.head.root_id, r.request_id, r.digest, r.session_id, r.turn_id))
    _write(db, _ADD_RECORDS, records)
    _write(db, _ADD_LABELS, labels)
    _write(db, _ADD_RECEIPTS, receipts)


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
        marks = ",".join(["(?" + ",?" * (len(some[0]) - 1) + ")"] * len(some))
        changed += db.execute(template.format(marks), list(chain.from_iterable(some))).rowcount
    return changed
