"""Reads the feed. Its first row is only a place: the start, or the last entry that was trimmed."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from turnkeep_server.store.failures import store_unavailable
from turnkeep_server.store.outbox.rows import Entry, FeedPlace
from turnkeep_server.store.sql import Fetch

_ROWS = f"SELECT position, stamp, {', '.join(Entry._fields)} FROM $schema.feed"
_FIRST = f"{_ROWS} WHERE position IS NOT NULL ORDER BY position LIMIT 1"
_LAST = f"{_ROWS} WHERE position IS NOT NULL ORDER BY position DESC LIMIT 1"


class Page(NamedTuple):
    entries: list[tuple[FeedPlace, Entry]]
    end: FeedPlace  # Where the next page starts. It is past any other owners' entries that follow.
    has_more: bool


class Content(NamedTuple):
    """Both are None once the session is released."""

    record: bytes | None
    summary: bytes | None


class PlaceGone(Exception):
    def __init__(self, *, was_trimmed: bool) -> None:
        self.was_trimmed = was_trimmed  # Or else the store lost it, or never had it.


@dataclass(frozen=True)
class FeedReads:
    _fetch: Fetch
    _record: str  # This store's query for the record of session `s` and entry `f`.

    async def first(self) -> FeedPlace:
        return FeedPlace(*(await self._fetch(_FIRST))[0][:2])

    async def last(self) -> FeedPlace:
        return FeedPlace(*(await self._fetch(_LAST))[0][:2])

    async def page(self, owner: str | None, after: FeedPlace, limit: int) -> Page:
        """Raises `PlaceGone`. It is one statement, so that the check holds for what is read."""
        whose, values = ("", []) if owner is None else ("AND owner = $2", [owner])
        parts = (
            _FIRST,
            _LAST,
            f"{_ROWS} WHERE position = $1",
            f"{_ROWS} WHERE position > $1 {whose} ORDER BY position LIMIT {limit:d}",
        )
        sql = " UNION ALL ".join(
            f"SELECT {number} AS part, p.* FROM ({part}) AS p" for number, part in enumerate(parts)
        )
        rows = await self._fetch(f"{sql} ORDER BY 1, 2", after.position, *values)
        first, last, *rest = [(FeedPlace(*row[1:3]), Entry(*row[3:])) for row in rows]
        if not rest or rest[0][0] != after:
            raise PlaceGone(was_trimmed=after.position < first[0].position)
        entries = rest[1:]
        has_more = len(entries) == limit
        return Page(entries, entries[-1][0] if has_more else last[0], has_more)

    async def contents(self, places: Sequence[FeedPlace], max_bytes: int) -> list[Content]:
        """For the first of these places, which are in order: as many as fit, but at least one."""
        join = "LEFT JOIN $schema.sessions AS s ON s.id = f.session_id"
        rows = await self._fetch(
            f"""SELECT f.position, f.stamp, ({self._record}), s.summary FROM (
                SELECT f.position, f.stamp, f.session_id, f.sequence,
                    sum(length(({self._record})) + length(s.summary)) OVER (ORDER BY f.position
                        ROWS BETWEEN UNBOUNDED PRECEDING AND 1 PRECEDING) AS bytes_before
                FROM $schema.feed AS f {join}
                WHERE f.position IN ({",".join(f"{place.position:d}" for place in places)})
            ) AS f {join} WHERE coalesce(bytes_before, 0) < {max_bytes:d} ORDER BY f.position"""
        )
        if not rows or [FeedPlace(*row[:2]) for row in rows] != list(places[: len(rows)]):
            raise store_unavailable("the feed was trimmed, or lost commits, during the read")
        return [Content(*row[2:]) for row in rows]
