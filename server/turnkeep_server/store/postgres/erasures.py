"""The `ErasureWrites` on PostgreSQL, which are procedures in `routines/erasures.sql`."""

from collections.abc import Sequence
from dataclasses import dataclass

from turnkeep_server.store.erasures import Erasure
from turnkeep_server.store.postgres.pool import Pool


@dataclass(frozen=True)
class PostgresErasureWrites:
    _pool: Pool
    _lease: int

    async def begin(self, erasure: Erasure, wake_time: int) -> str:
        call = "CALL $routine.begin_erasure($1, $2, $3, $4, $5, NULL)"
        [(erasure_id,)] = await self._pool.fetch(call, self._lease, *erasure, wake_time)
        return str(erasure_id)

    async def hold(self, erasure_id: str, wake_time: int, session_ids: Sequence[str]) -> bool:
        call = "CALL $routine.hold_erasure($1, $2, $3, $4, NULL)"
        [(held,)] = await self._pool.fetch(call, self._lease, erasure_id, wake_time, session_ids)
        return bool(held)

    async def spend_request_id(self, owner: str, request_id: str) -> None:
        call = "CALL $routine.spend_request_id($1, $2, $3)"
        await self._pool.fetch(call, self._lease, owner, request_id)

    async def blank_entries(self, positions: Sequence[int]) -> None:
        await self._pool.fetch("CALL $routine.blank_entries($1, $2)", self._lease, positions)

    async def drop_deliveries(self, ids: Sequence[str]) -> None:
        await self._pool.fetch("CALL $routine.drop_deliveries($1, $2)", self._lease, ids)

    async def finish(self, erasure_id: str) -> None:
        await self._pool.fetch("CALL $routine.finish_erasure($1, $2)", self._lease, erasure_id)
