"""The config of a session's next turn, which inherits none of the last request's settings."""

from copy import copy

from turnkeep import v1
from turnkeep_server.api.http.gateway import Gateway
from turnkeep_server.api.http.openai.asks import FUNCTION_SECONDS
from turnkeep_server.core.log.tool_names import DELEGATING
from turnkeep_server.core.rules.configs.agents import matches


async def replacing(
    gateway: Gateway, present: v1.AgentConfig, asked: v1.AgentConfig
) -> v1.AgentConfig:
    config = copy(asked)
    if present.agent_id and not config.agent_id:
        config.agent_id = present.agent_id
    declared = [tool.name for tool in config.client_tools]
    if not (declared or present.require_approval):
        return config
    name = config.agent_id.partition("@")[0]
    agents_tools = [
        tool
        for agent in (await gateway.call(v1.ListAgentsRequest())).agents
        if agent.agent_id == name or (agent.is_default and name in ("", "default"))
        for tool in agent.tools
    ]
    if declared:  # The list takes the place of the agent's, so it must hold those too.
        config.client_tools.extend(
            tool
            for tool in present.client_tools
            if tool.name in agents_tools
            and tool.name not in declared
            and tool.timeout.seconds != FUNCTION_SECONDS
        )
    # Somebody may have gated a tool over another protocol. A gate with no tool would be refused.
    config.require_approval.extend(
        gate
        for gate in present.require_approval
        if any(
            matches(tool, gate) or matches(gate, tool) or tool.startswith(DELEGATING)
            for tool in (*agents_tools, *declared)
        )
    )
    return config
