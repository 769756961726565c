"""`AgentWrites` on PostgreSQL, which is a procedure in `routines/agents.sql`."""

from dataclasses import dataclass

from turnkeep_server.store.agents import AgentRow
from turnkeep_server.store.postgres.pool import Pool


@dataclass(frozen=True)
class PostgresAgentWrites:
    _pool: Pool
    _lease: int

    async def save(self, row: AgentRow, summary: bytes | None, data: bytes | None) -> bool:
        call = "CALL $routine.save_agent($1, $2, $3, $4, $5, $6, $7, $8, NULL)"
        [(saved,)] = await self._pool.fetch(call, self._lease, *row, summary, data)
        return bool(saved)
