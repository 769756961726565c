"""What the handlers work with."""

from collections.abc import Callable
from dataclasses import dataclass

from turnkeep_server.api.access.chat.minting import UserTokens
from turnkeep_server.backends.catalog import Backends
from turnkeep_server.delivery.erasure import Erasures
from turnkeep_server.delivery.front import Delivery
from turnkeep_server.delivery.schedules.commands import Schedules
from turnkeep_server.engine.stored_agents import StoredAgents
from turnkeep_server.runners.config_checks import ConfigChecker
from turnkeep_server.runners.model.rebuilding import ModelRequests
from turnkeep_server.sessions.front import Sessions
from turnkeep_server.store.memories import MemoryTable
from turnkeep_server.store.usage import UsageTable


@dataclass(frozen=True)
class Services:
    sessions: Sessions
    agents: StoredAgents
    backends: Backends
    checker: Callable[[], ConfigChecker]
    delivery: Delivery
    schedules: Schedules
    user_tokens: UserTokens
    memories: MemoryTable
    erasures: Erasures
    model_requests: ModelRequests
    usage: UsageTable
