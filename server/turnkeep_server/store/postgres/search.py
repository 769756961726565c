"""The `SearchIndex` on PostgreSQL. Its write is in `routines/search.sql`."""

from collections.abc import AsyncIterator, Sequence
from dataclasses import dataclass

import msgspec

from turnkeep_server.base import limits
from turnkeep_server.store.postgres.pool import Pool
from turnkeep_server.store.search import SMALL_RECORD_BYTES, Tail

_WRITING_SECONDS = 15
_RECORDS = f"""
    SELECT session, sequence, CASE WHEN length(data) <= {SMALL_RECORD_BYTES} THEN data END
    FROM unnest($1::bigint[], $2::bigint[], $3::bigint[]) AS tail (place, after, through), LATERAL (
        SELECT * FROM $schema.records
        WHERE session = place AND sequence > after AND sequence <= through OFFSET 0) AS found
    ORDER BY session, sequence"""


@dataclass(frozen=True)
class PostgresSearchIndex:
    _pool: Pool
    _lease: int

    async def records(self, tails: Sequence[Tail]) -> Sequence[tuple[int, int, bytes | None]]:
        columns = zip(*((tail.position, tail.after, tail.through) for tail in tails), strict=True)
        return [(row[0], row[1], row[2]) for row in await self._pool.fetch(_RECORDS, *columns)]

    async def add(self, tails: Sequence[Tail]) -> None:
        rows = [(t.position, t.through, t.agent_id, t.create_time, t.terms) for t in tails]
        await self._pool.fetch(
            "CALL $routine.add_tails($1, $2, $3)",
            *(self._lease, limits.SEARCHED_WORDS, msgspec.json.encode(rows).decode()),
            extra_seconds=_WRITING_SECONDS,
        )

    async def purge(self) -> AsyncIterator[None]:
        """That is for the database's own vacuum to do, as with every deleted row."""
        yield
