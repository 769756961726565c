"""What a config must pass before a session or a turn may have it."""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass

from turnkeep import v1
from turnkeep_server.core.rules.configs.agents import Agents
from turnkeep_server.engine.stored_agents import StoredAgents


@dataclass(frozen=True)
class ConfigPolicy:
    """A check takes a config as requested, with the agents that it reaches, and may refuse it."""

    agents: StoredAgents
    check_allowed: Callable[[str, v1.AgentConfig, Agents], None]  # For that owner.
    check_runnable: Callable[[v1.AgentConfig, Agents], Awaitable[None]]  # All that it names exists.
    check_affordable: Callable[[str, v1.AgentConfig, Agents], Awaitable[None]]  # For that owner.
