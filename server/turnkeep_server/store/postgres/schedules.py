"""The `ScheduleWrites` on PostgreSQL, which are procedures in `routines/schedules.sql`."""

from dataclasses import dataclass

from turnkeep_server.store.postgres.pool import Pool
from turnkeep_server.store.schedules import StoredSchedule


@dataclass(frozen=True)
class PostgresScheduleWrites:
    _pool: Pool
    _lease: int

    async def save(self, schedule: StoredSchedule, *, with_request: bool = False) -> bool:
        call = "CALL $routine.save_schedule($1, $2, $3, $4, $5, $6, $7, $8, $9, NULL)"
        values = schedule.values(with_request=with_request)
        [(saved,)] = await self._pool.fetch(call, self._lease, *values)
        return bool(saved)

    async def delete(self, owner: str, schedule_id: str) -> bool:
        call = "CALL $routine.delete_schedule($1, $2, $3, NULL)"
        [(deleted,)] = await self._pool.fetch(call, self._lease, owner, schedule_id)
        return bool(deleted)
