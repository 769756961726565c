"""The RPCs that say what can run a turn."""

import asyncio
from dataclasses import asdict

from turnkeep import v1
from turnkeep_server.api.access.disclosure import problem_for
from turnkeep_server.api.access.rpc import Rpc
from turnkeep_server.api.handlers.services import Services
from turnkeep_server.base.errors import Refusal
from turnkeep_server.core.log.tool_names import SUBAGENT_PREFIX
from turnkeep_server.core.rules.configs.agents import NamedAgent
from turnkeep_server.store.agents import DEFAULT_MODEL


async def list_agents(
    services: Services, _: v1.ListAgentsRequest, rpc: Rpc
) -> v1.ListAgentsResponse:
    agents = services.agents.of_file()
    of_file = [
        v1.AgentInfo(
            agent_id=name,
            description=agent.description,
            model=agents.resolve(v1.AgentConfig(agent_id=name)).model,
            tools=[*agent.config.tools, *(tool.name for tool in agent.config.client_tools)],
            is_default=name == agents.default_agent,
            version=agent.version,
        )
        for name, agent in _agents_for(services, rpc).items()
    ]
    stored = await services.agents.table.summaries(rpc.owner)
    own = [each for each in stored if each.agent_id not in agents.named]
    for each in own:
        if each.model == DEFAULT_MODEL:
            each.model = agents.default_model
    return v1.ListAgentsResponse(agents=[*of_file, *own])


async def list_backends(
    services: Services, _: v1.ListBackendsRequest, rpc: Rpc
) -> v1.ListBackendsResponse:
    named = _agents_for(services, rpc)
    clis, agents = await asyncio.gather(
        _clis(services),
        asyncio.gather(*(_as_backend(services, name, agent, rpc) for name, agent in named.items())),
    )
    allowed = [cli for cli in clis if rpc.may_use(f"backend:{cli.name}")]
    for cli in allowed:
        config = v1.AgentConfig(backend=cli.name)
        if not cli.available and (refusal := await _refusal(services, config)):
            cli.detail = problem_for(refusal, rpc)
    return v1.ListBackendsResponse(backends=[*allowed, *agents])


def _agents_for(services: Services, rpc: Rpc) -> dict[str, NamedAgent]:
    named = services.agents.of_file().named
    return {
        name: agent
        for name, agent in named.items()
        if rpc.is_operator or rpc.may_use(SUBAGENT_PREFIX + name)
    }


async def _refusal(services: Services, config: v1.AgentConfig) -> Refusal | None:
    """What a turn would be refused with."""
    try:
        await services.checker().check(config)
    except Refusal as refusal:
        return refusal
    return None


async def _clis(services: Services) -> list[v1.BackendInfo]:
    return [
        v1.BackendInfo(
            name=each.name,
            kind=each.kind,
            display_name=each.display_name,
            local_cli=True,
            available=each.detection.available,
            enabled=each.enabled,
            version=each.detection.version,
            detail=each.detection.detail,
            supports=v1.BackendSupport(**asdict(each.supports)) if each.supports else None,
            sandbox=each.sandbox,
            sandbox_detail=each.sandbox_detail,
        )
        for each in await services.backends.list()
    ]


async def _as_backend(services: Services, name: str, agent: NamedAgent, rpc: Rpc) -> v1.BackendInfo:
    info = v1.BackendInfo(name=name, kind="agent", display_name=name, enabled=True)
    if refusal := await _refusal(services, v1.AgentConfig(agent_id=name)):
        info.detail = _why_unusable(refusal, rpc)
        return info
    info.available, info.detail = True, agent.description
    if backend := agent.config.backend:
        supported = asdict(services.backends.get(backend).supports)
    else:
        supported = dict.fromkeys(info.supports.DESCRIPTOR.fields_by_name, True)
    info.supports.CopyFrom(v1.BackendSupport(**supported))
    return info


def _why_unusable(refusal: Refusal, rpc: Rpc) -> str:
    """The cause may name a CLI or a tool that is behind the agent, and not the owner's to use."""
    if rpc.is_operator:
        return refusal.whole_problem
    reason = v1.ErrorReason.Name(refusal.reason)
    return f"it cannot run now ({reason}); a token with the scope admin is shown why"
