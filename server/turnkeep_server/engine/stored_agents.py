"""Reads the stored agents that a config can reach, so that the core may resolve it.

Nothing is kept between calls. So no replica has a stale version, and `allow` counts as it stands.
"""

from collections import deque
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace

from turnkeep import v1
from turnkeep_server.base import limits
from turnkeep_server.base.errors import Refusal, quoted
from turnkeep_server.config.agents import is_agent_id
from turnkeep_server.core.rules.configs.agents import Agents, NamedAgent, Stored, subagents_named
from turnkeep_server.store.agents import AgentTable

_TOO_MANY = f"a config may reach at most {limits.STORED_AGENTS_REACHED} stored agents"


@dataclass(frozen=True)
class StoredAgents:
    table: AgentTable
    of_file: Callable[[], Agents]
    _check_allowed: Callable[[str, v1.AgentConfig, Agents], None]

    async def reached(self, owner: str, *configs: v1.AgentConfig | None) -> Agents:
        """It makes no query for configs that name only the file's agents."""
        agents, references = self.of_file(), []
        for config in configs:
            if config is not None:
                references += [agents.reference(config), *subagents_named(config)]
        return await self.added(agents, owner, references) if any(references) else agents

    async def added(self, agents: Agents, owner: str, references: Iterable[str]) -> Agents:
        """`agents`, together with these and all that they reach."""
        waiting = deque(filter(agents.is_unread, references))
        if not waiting:
            return agents
        stored, queries = dict(agents.stored), 0
        agents, read = replace(agents, stored=stored), {}
        while waiting:
            if not agents.is_unread(reference := waiting.popleft()):
                continue
            if (queries := queries + 1) > limits.STORED_AGENTS_REACHED:
                stored[reference] = Refusal(v1.ERROR_REASON_TOO_LARGE, _TOO_MANY)
                continue
            found = stored[reference] = await self._read(owner, reference)
            if isinstance(found, NamedAgent):
                read[reference] = found
                waiting += subagents_named(found.config)
        stored |= {name: self._if_allowed(owner, each, agents) for name, each in read.items()}
        return agents

    async def _read(self, owner: str, reference: str) -> Stored:
        agent_id, at, pin = reference.partition("@")
        if not is_agent_id(agent_id):
            return None
        number = int(pin) if pin.isascii() and pin.isdigit() and len(pin) < 10 else 0
        row, found = await self.table.find(owner, agent_id, number if at else None)
        if found is not None:
            return NamedAgent(found.config, found.description, str(found.version))
        if not row.revision:
            return None
        why = f"has no version {quoted(pin)}" if row.current_version else "has been deleted"
        return Refusal(v1.ERROR_REASON_AGENT_NOT_FOUND, f"the agent {quoted(agent_id)} {why}")

    def _if_allowed(self, owner: str, agent: NamedAgent, agents: Agents) -> Stored:
        try:
            self._check_allowed(owner, agent.config, agents)
        except Refusal as refusal:
            return Refusal(refusal.reason, f"in version {agent.version} of that agent, {refusal}")
        return agent
