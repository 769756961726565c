"""`merge_config`: a request that changes only part of a session's config.

The result is still a requested config, so an edit to its named agent goes on applying to it.
"""

from collections.abc import Iterable

from turnkeep import v1
from turnkeep_server.base import limits
from turnkeep_server.base.errors import too_large

# A list in a requested config replaces the named agent's, unless it has an entry of this name,
# which stands for all that the agent has. No caller can send one, since names must not be empty.
AGENTS_OWN = ""
_ADDED_TO = ("tools", "client_tools", "require_approval", "budget")


def merged(last: v1.AgentConfig, given: v1.AgentConfig) -> v1.AgentConfig:
    config = v1.AgentConfig()
    config.CopyFrom(last)
    for field, _ in given.ListFields():
        if field.name not in _ADDED_TO:
            config.ClearField(field.name)  # type: ignore[arg-type]
    if given.budget.HasField("max_duration"):
        config.budget.ClearField("max_duration")  # Or its seconds and nanos would be merged.
    if given.tools and not last.tools:
        config.tools.append(AGENTS_OWN)
    if given.client_tools and not last.client_tools:
        config.client_tools.add(name=AGENTS_OWN)
    config.MergeFrom(given)
    config.require_approval[:] = dict.fromkeys(config.require_approval)
    _set_tools(config, config.tools, config.client_tools)
    _check_size(config)
    return config


def _check_size(config: v1.AgentConfig) -> None:
    """Each request is within the limits, but many of them add up."""
    if (size := config.ByteSize()) > limits.CONFIG_BYTES:
        raise too_large("config", size, limits.CONFIG_BYTES, "bytes once it is merged")
    for name, count in {
        "tools": len(config.tools) - _adds_tools(config),
        "client_tools": len(config.client_tools) - _adds_client_tools(config),
        "require_approval": len(config.require_approval),
    }.items():
        if count > limits.TOOLS:
            raise too_large(f"config.{name}", count, limits.TOOLS, "entries once it is merged")


def adds_to_agent(requested: v1.AgentConfig) -> bool:
    return _adds_tools(requested) or _adds_client_tools(requested)


def fill_in_agents_tools(config: v1.AgentConfig, agent: v1.AgentConfig) -> None:
    """Puts the agent's tools in the place of `AGENTS_OWN`."""
    tools, client_tools = list(config.tools), list(config.client_tools)
    if _adds_tools(config):
        tools[:1] = agent.tools
    if _adds_client_tools(config):
        client_tools[:1] = agent.client_tools
    _set_tools(config, tools, client_tools)


def _adds_tools(config: v1.AgentConfig) -> bool:
    return bool(config.tools) and config.tools[0] == AGENTS_OWN


def _adds_client_tools(config: v1.AgentConfig) -> bool:
    return bool(config.client_tools) and config.client_tools[0].name == AGENTS_OWN


def _set_tools(
    config: v1.AgentConfig, tools: Iterable[str], client_tools: Iterable[v1.ToolSpec]
) -> None:
    """A later tool takes the place of an earlier one of its name, so that the order is stable."""
    unique = v1.AgentConfig(
        tools=dict.fromkeys(tools), client_tools={tool.name: tool for tool in client_tools}.values()
    )
    config.ClearField("tools")
    config.ClearField("client_tools")
    config.MergeFrom(unique)
