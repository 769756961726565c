"""Whether this server can run a config: its agent, models and tools must all exist."""

from dataclasses import dataclass

from turnkeep import v1
from turnkeep_server.core.agents import Agents
from turnkeep_server.core.errors import Refusal
from turnkeep_server.models.catalog import Models
from turnkeep_server.sessions.toolsets import Toolsets


@dataclass(frozen=True)
class ConfigChecker:
    agents: Agents
    models: Models
    toolsets: Toolsets

    async def check(self, requested: v1.AgentConfig) -> None:
        config = self.agents.resolve(requested)
        self.models.check(config.model)
        for index, name in enumerate(config.fallback_models):
            try:
                self.models.check(name)
            except Refusal as refusal:
                raise refusal.at(f"config.fallback_models[{index}]") from None
        await self.toolsets.check(config, requested)
