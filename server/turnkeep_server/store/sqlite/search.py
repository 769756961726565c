"""The `SearchIndex` on SQLite, which is FTS5."""

import json
import sqlite3
from collections.abc import AsyncIterator, Sequence
from dataclasses import dataclass
from functools import partial

from turnkeep import v1
from turnkeep_server.base.errors import Refusal
from turnkeep_server.store.search import SMALL_RECORD_BYTES, Tail, distinct
from turnkeep_server.store.sql import Fetch
from turnkeep_server.store.sqlite.releases import forget_words
from turnkeep_server.store.sqlite.transactions import Growth
from turnkeep_server.store.sqlite.writer import Writer

_PAGES_PER_MERGE = 200
_RECORDS = f"""
    SELECT r.id >> 32, r.id & 0xffffffff, iif(length(data) <= {SMALL_RECORD_BYTES}, data, NULL)
    FROM json_each(?) AS span CROSS JOIN whole_records AS r
    WHERE r.id > json_extract(span.value, '$[0]') AND r.id <= json_extract(span.value, '$[1]')"""
_ADVANCE = """
    UPDATE sessions SET searched_sequence = ?1, agent_id = coalesce(?2, agent_id),
        create_time = coalesce(?3, create_time)
    WHERE position = ?4 AND searched_sequence < ?1"""
_KNOWN = """
    SELECT position, coalesce(terms, '') FROM json_each(?) AS wanted
    CROSS JOIN sessions ON position = wanted.value LEFT JOIN session_words ON session = position"""


@dataclass(frozen=True)
class SqliteSearchIndex:
    _read: Fetch
    _writer: Writer

    async def records(self, tails: Sequence[Tail]) -> Sequence[tuple[int, int, bytes | None]]:
        ids = [((t.position << 32) + t.after, (t.position << 32) + t.through) for t in tails]
        return await self._read(lambda db: db.execute(_RECORDS, (json.dumps(ids),)).fetchall())

    async def add(self, tails: Sequence[Tail]) -> None:
        await self._writer.submit(Growth(partial(_add, tails=tails)))

    async def purge(self) -> AsyncIterator[None]:
        """Merges the index into one piece. A negative count starts that, and a positive goes on."""
        pages = -_PAGES_PER_MERGE
        try:
            while await self._writer.submit(Growth(partial(_merge, pages=pages))):
                pages = _PAGES_PER_MERGE
                yield
        except Refusal as refusal:
            if refusal.reason != v1.ERROR_REASON_STORE_FULL:  # Which must not stop an erasure.
                raise


def _add(db: sqlite3.Connection, tails: Sequence[Tail]) -> None:
    db.executemany(_ADVANCE, [(t.through, t.agent_id, t.create_time, t.position) for t in tails])
    added = {tail.position: tail.terms for tail in tails if tail.terms}
    rows = []
    # FTS5 writes out what it has gathered whenever a row comes out of order.
    for position, known in db.execute(_KNOWN, (json.dumps(sorted(added)),)).fetchall():
        if not known:
            rows.append((position, added[position]))
        elif (terms := distinct(known + added[position])) != known:
            forget_words(db, position)
            rows.append((position, terms))
    db.executemany("INSERT INTO session_words VALUES (?, ?)", rows)
    db.executemany("INSERT INTO session_terms (rowid, terms) VALUES (?, ?)", rows)


def _merge(db: sqlite3.Connection, pages: int) -> bool:
    """Whether there was anything to merge."""
    before = db.total_changes
    db.execute("INSERT INTO session_terms (session_terms, rank) VALUES ('merge', ?)", (pages,))
    return db.total_changes - before > 1
