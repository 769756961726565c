"""Turns the operator's agents and tools into what the core resolves configs against."""

import hashlib
import re
from collections.abc import Iterator
from datetime import timedelta
from typing import Any

import msgspec

from turnkeep import v1
from turnkeep_server.base.errors import SetupError, quoted
from turnkeep_server.base.limits import SECOND
from turnkeep_server.config.schema import Config, GuardConfig, NamedAgentConfig
from turnkeep_server.config.sections import Seconds
from turnkeep_server.config.tools import readings
from turnkeep_server.core.log.tool_names import BUILT_IN
from turnkeep_server.core.rules.configs.agents import Agents, GuardBinding, NamedAgent

AGENT_ID_RULE = "1 to 64 letters, digits, - or _"


def is_agent_id(text: str) -> bool:
    return bool(re.fullmatch(r"[A-Za-z0-9_-]{1,64}", text))


def default_model(config: Config) -> str | None:
    """The model for requests and agents that name none, if the operator has chosen one."""
    agent = config.agents.get(config.default_agent or "default")
    return config.server.model or (agent.model if agent and not agent.backend else None)


def needs_default_model(config: Config) -> bool:
    """An operator who has set up other models need not have the embedded one."""
    return bool(default_model(config)) or not (config.providers or config.agents or config.backends)


def agents_from(config: Config, model: str) -> Agents:
    for name in config.agents:
        if not is_agent_id(name):
            raise SetupError(f"agents: {quoted(name)} must be {AGENT_ID_RULE}")
    default = config.default_agent or ("default" if "default" in config.agents else "")
    if default and default not in config.agents:
        raise SetupError(f"default_agent: there is no [agents] section named {quoted(default)}")
    if "default" in config.agents and default != "default":
        raise SetupError("agents.default: requests use that name for default_agent, so rename it")
    if config.server.worker_heartbeat < 0.01:
        raise SetupError("server.worker_heartbeat: must be at least 10ms")
    return Agents(
        default_model=model,
        named={name: named_agent(section) for name, section in config.agents.items()},
        default_agent=default,
        gated=list(_tools_with(config, "require_approval")),
        idempotent=list(_tools_with(config, "idempotent")),
        sequential=list(_tools_with(config, "sequential")),
        background=list(_tools_with(config, "background")),
        guards=[_binding(name, each, default) for name, each in config.guards.items()],
        built_in=BUILT_IN - config.tools.keys(),
        heartbeat_interval=round(config.server.worker_heartbeat * SECOND),
    )


def _binding(name: str, section: GuardConfig, default_agent: str) -> GuardBinding:
    agent_ids = {default_agent if each == "default" else each for each in section.agents or ()}
    stage = v1.GuardStage.Value(f"GUARD_STAGE_{section.on.upper()}")
    return GuardBinding(name, stage, frozenset(agent_ids))


def named_agent(section: NamedAgentConfig) -> NamedAgent:
    fields = _as_fields(section)
    description = fields.pop("description")
    config = v1.AgentConfig(**fields)
    whole = v1.AgentVersion(description=description, config=config)
    digest = hashlib.sha256(whole.SerializeToString(deterministic=True))
    return NamedAgent(config, description, digest.hexdigest()[:12])


def _as_fields(value: Any) -> Any:
    if isinstance(value, msgspec.Struct):
        return {key: _as_fields(each) for key, each in msgspec.structs.asdict(value).items()}
    if isinstance(value, tuple):
        return [_as_fields(each) for each in value]
    return timedelta(seconds=value) if isinstance(value, Seconds) else value


def _tools_with(config: Config, setting: str) -> Iterator[str]:
    yield from (name for name, tool in config.tools.items() if getattr(tool, setting))
    for name, server in config.mcp.items():
        chosen = getattr(server, setting)
        for entry in ["*"] if chosen is True else chosen or ():
            yield from (f"{name}.{reading}" for reading in readings(name, entry))
