"""The `UsageTable` on PostgreSQL. Its writes are in `routines/usage.sql`."""

from functools import partial

from turnkeep_server.store.memories import User
from turnkeep_server.store.postgres.pool import Pool
from turnkeep_server.store.usage import UsageTable

_LABEL = '(labels::json ->> {}::text) COLLATE "C"'
_SUMMING_SECONDS = 30


def postgres_usage(pool: Pool, lease: int) -> UsageTable:
    async def disown(user: User) -> bool:
        call = "CALL $routine.disown_usage($1, $2, $3, NULL)"
        return bool((await pool.fetch(call, lease, *user))[0][0])

    return UsageTable(partial(pool.fetch, extra_seconds=_SUMMING_SECONDS), _LABEL, disown)
