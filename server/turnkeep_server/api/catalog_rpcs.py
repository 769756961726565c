"""The RPCs that say what can run a turn."""

import asyncio
from dataclasses import asdict

from turnkeep import v1
from turnkeep_server.api.rpc import Rpc
from turnkeep_server.core.agents import NamedAgent
from turnkeep_server.core.errors import Refusal
from turnkeep_server.sessions.manager import SessionManager


class CatalogRpcs:
    _manager: SessionManager

    async def ListAgents(self, _: v1.ListAgentsRequest, rpc: Rpc) -> v1.ListAgentsResponse:
        agents = self._manager.engine.agents
        return v1.ListAgentsResponse(
            agents=[
                v1.AgentInfo(
                    agent_id=name,
                    description=agent.description,
                    model=agents.resolve(v1.AgentConfig(agent_id=name)).model,
                    tools=[*agent.config.tools, *(tool.name for tool in agent.config.client_tools)],
                    is_default=name == agents.default_agent,
                )
                for name, agent in agents.named.items()
            ]
        )

    async def ListBackends(self, _: v1.ListBackendsRequest, rpc: Rpc) -> v1.ListBackendsResponse:
        named = self._manager.engine.agents.named
        found = await asyncio.gather(
            self._clis(), *(self._as_backend(name, agent) for name, agent in named.items())
        )
        infos = (info for some in found for info in some)
        return v1.ListBackendsResponse(
            backends=[i for i in infos if not i.local_cli or rpc.may_use(f"backend:{i.name}")]
        )

    async def _clis(self) -> list[v1.BackendInfo]:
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
            )
            for each in await self._manager.backends.list()
        ]

    async def _as_backend(self, name: str, agent: NamedAgent) -> list[v1.BackendInfo]:
        info = v1.BackendInfo(name=name, kind="agent", display_name=name, enabled=True)
        try:
            await self._manager.check_config(v1.AgentConfig(agent_id=name))
        except Refusal as refusal:
            info.detail = refusal.problem
            return [info]
        info.available, info.detail = True, agent.description
        if backend := agent.config.backend:
            supported = asdict(self._manager.backends.get(backend).supports)
        else:
            supported = dict.fromkeys(info.supports.DESCRIPTOR.fields_by_name, True)
        info.supports.CopyFrom(v1.BackendSupport(**supported))
        return [info]
