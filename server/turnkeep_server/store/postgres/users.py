"""`UserWrites` on PostgreSQL. They are procedures in `routines/users.sql`."""

from dataclasses import dataclass

from turnkeep_server.store.postgres.pool import Pool
from turnkeep_server.store.users import UserToken


@dataclass(frozen=True)
class PostgresUserWrites:
    _pool: Pool
    _lease: int

    async def add_token(self, token: UserToken) -> None:
        call = "CALL $routine.add_user_token($1, $2, $3, $4, $5, $6)"
        await self._pool.fetch(call, self._lease, *token)

    async def erase_tokens(self, owner: str, user_id: str) -> None:
        call = "CALL $routine.erase_user_tokens($1, $2, $3)"
        await self._pool.fetch(call, self._lease, owner, user_id)

    async def forget(self, expired_before: int, first_tally: str, end_tally: str) -> None:
        call, more = "CALL $routine.forget_of_users($1, $2, $3, $4, NULL)", True
        while more:
            [(more,)] = await self._pool.fetch(
                call, self._lease, expired_before, first_tally, end_tally
            )
