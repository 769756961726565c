"""The `MemoryTable` on PostgreSQL. Its writes are procedures in `routines/memories.sql`."""

from collections.abc import Sequence
from dataclasses import dataclass

from turnkeep_server.base import limits
from turnkeep_server.store.memories import MemoryRow, MemoryTable, Saving, User
from turnkeep_server.store.postgres.pool import Pool

# The terms are the user's own. Naming the user too keeps the estimated cost from growing with the
# table, to where PostgreSQL would compile each search.
_HITS = """SELECT term, place FROM json_array_elements_text($3::text::json) AS term
    JOIN $schema.memories ON vector @@ term::tsquery WHERE owner = $1 AND user_id = $2"""


def postgres_memories(pool: Pool, lease: int) -> MemoryTable:
    return MemoryTable(pool.fetch, _HITS, _Writes(pool, lease))


@dataclass(frozen=True)
class _Writes:
    _pool: Pool
    _lease: int

    async def add(self, row: MemoryRow) -> Saving:
        call = "CALL $routine.add_memory($1, $2, $3, $4, $5, $6, $7, $8, $9, $10, NULL)"
        [(outcome,)] = await self._pool.fetch(call, self._lease, limits.MEMORIES, *row)
        return Saving(outcome)

    async def delete(self, user: User, ids: Sequence[str]) -> int:
        call = "CALL $routine.delete_memories($1, $2, $3, $4, NULL)"
        [(deleted,)] = await self._pool.fetch(call, self._lease, *user, ids)
        return int(deleted)
