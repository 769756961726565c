"""Turns a requested config into the one that a turn runs with."""

from dataclasses import dataclass
from fnmatch import fnmatchcase

from turnkeep import v1
from turnkeep_server.core import limits
from turnkeep_server.core.errors import Refusal, invalid, quoted

_MODES = ("auto", "none", "required")


def matches(name: str, pattern: str) -> bool:
    return name == pattern or fnmatchcase(name, pattern)


@dataclass(frozen=True)
class Agents:
    """What the operator has set up."""

    default_model: str

    def resolve(self, requested: v1.AgentConfig) -> v1.AgentConfig:
        config = v1.AgentConfig(model=self.default_model, max_iterations=limits.DEFAULT_ITERATIONS)
        config.MergeFrom(requested)
        return config

    def check(self, config: v1.AgentConfig) -> None:
        """Refuses a resolved config that names a tool which it does not have."""
        names = [tool.name for tool in config.client_tools]
        for index, pattern in enumerate(config.require_approval):
            if pattern != "*" and not any(matches(name, pattern) for name in names):
                text = f"{quoted(pattern)} matches none of the agent's tools, so it gates nothing"
                field = f"config.require_approval[{index}]"
                raise Refusal(v1.ERROR_REASON_UNKNOWN_TOOL, text, field=field)
        choice = config.tool_choice
        if choice == "required" and not names:
            raise invalid("config.tool_choice", "is `required`, but the agent has no tools")
        if config.HasField("tool_choice") and choice not in _MODES and choice not in names:
            text = f"{quoted(choice)} is not {', '.join(_MODES)} or one of the agent's tools"
            raise Refusal(v1.ERROR_REASON_UNKNOWN_TOOL, text, field="config.tool_choice")
