"""What a config must pass before a session or a turn may have it."""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass

from turnkeep import v1


@dataclass(frozen=True)
class ConfigPolicy:
    """Each takes a config as it was requested, and raises a `Refusal`."""

    check_allowed: Callable[[str, v1.AgentConfig], None]  # For that owner.
    check_runnable: Callable[[v1.AgentConfig], Awaitable[None]]  # All that it names exists.
    check_affordable: Callable[[str, v1.AgentConfig], Awaitable[None]]  # For that owner.
