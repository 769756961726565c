"""Owners' stored agents and their versions. The reads suit both stores."""

from dataclasses import dataclass
from itertools import accumulate
from typing import NamedTuple, Protocol

from turnkeep import v1
from turnkeep_server.store.sql import Fetch

DEFAULT_MODEL = ":"  # In a summary, it stands for whichever model is then the server's default.


class AgentRow(NamedTuple):
    """It outlives the agent's deletion, so that no number ever stands for two configs."""

    owner: str
    id: str
    revision: int = 0  # How often the row has been written.
    current_version: int = 0  # 0 if the agent is deleted.
    last_version: int = 0


class AgentWrites(Protocol):
    async def save(self, row: AgentRow, summary: bytes | None, data: bytes | None) -> bool:
        """Stores the row, unless another write has followed its `revision`.

        With `data`, it adds that as `last_version`. With no current version, it deletes them all.
        """


@dataclass(frozen=True)
class AgentTable:
    _fetch: Fetch
    _writes: AgentWrites

    async def save(self, row: AgentRow, new: v1.AgentVersion | None = None) -> bool:
        """False if the row has changed since it was read."""
        if new is None:
            return await self._writes.save(row, None, None)
        summary = v1.AgentInfo(
            agent_id=row.id,
            description=new.description,
            model=new.config.model or ("" if new.config.backend else DEFAULT_MODEL),
            tools=[*new.config.tools, *(tool.name for tool in new.config.client_tools)],
            version=str(new.version),
            is_stored=True,
        )
        return await self._writes.save(row, summary.SerializeToString(), new.SerializeToString())

    async def find(
        self, owner: str, agent_id: str, version: int | None = None
    ) -> tuple[AgentRow, v1.AgentVersion | None]:
        """The agent's row, and that version or else the current one."""
        found = await self._fetch(
            """SELECT revision, current_version, last_version, data FROM $schema.agents AS a
            LEFT JOIN $schema.agent_versions AS v ON v.owner = a.owner AND v.id = a.id
              AND v.version = coalesce($3, a.current_version)
            WHERE a.owner = $1 AND a.id = $2""",
            *(owner, agent_id, version),
        )
        if not found:
            return AgentRow(owner, agent_id), None
        *numbers, data = found[0]
        return AgentRow(owner, agent_id, *numbers), data and v1.AgentVersion.FromString(data)

    async def summaries(self, owner: str) -> list[v1.AgentInfo]:
        """Of the current versions."""
        found = await self._fetch(
            """SELECT summary FROM $schema.agents AS a JOIN $schema.agent_versions AS v
              ON v.owner = a.owner AND v.id = a.id AND v.version = a.current_version
            WHERE a.owner = $1 ORDER BY a.id""",
            owner,
        )
        return [v1.AgentInfo.FromString(summary) for (summary,) in found]

    async def counts(self, owner: str, agent_id: str) -> tuple[int, int]:
        """How many other agents the owner has, and how many versions this one has."""
        [(others, versions)] = await self._fetch(
            """SELECT (SELECT count(*) FROM $schema.agents
                WHERE owner = $1 AND id <> $2 AND current_version > 0),
              (SELECT count(*) FROM $schema.agent_versions WHERE owner = $1 AND id = $2)""",
            *(owner, agent_id),
        )
        return others, versions

    async def page(
        self, owner: str, agent_id: str, newest: int, limit: int, max_bytes: int
    ) -> tuple[list[v1.AgentVersion], bool]:
        """Versions from `newest` down, and whether older ones follow."""
        rest = """FROM $schema.agent_versions WHERE owner = $1 AND id = $2 AND version <= $3
            ORDER BY version DESC LIMIT $4"""
        sizes = await self._fetch(f"SELECT length(data) {rest}", owner, agent_id, newest, limit + 1)
        totals = accumulate(size for (size,) in sizes[:limit])
        fitting = max(1, sum(total <= max_bytes for total in totals))
        found = await self._fetch(f"SELECT data {rest}", owner, agent_id, newest, fitting)
        return [v1.AgentVersion.FromString(data) for (data,) in found], fitting < len(sizes)
