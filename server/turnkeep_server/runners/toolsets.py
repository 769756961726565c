"""The tools that a config gives its model, and whether all that the config names exists."""

from collections.abc import Collection, Sequence

from turnkeep import v1
from turnkeep_server.base.errors import Refusal, invalid, quoted
from turnkeep_server.core.log.tool_names import (
    BACKEND_PREFIX,
    DELEGATING,
    MEMORY,
    MESSAGE_PEER,
    SUBAGENT_PREFIX,
    WEB_SEARCH,
)
from turnkeep_server.core.rules import subagents
from turnkeep_server.core.rules.configs.agents import Agents, NamedAgent, is_glob, matches
from turnkeep_server.models.model import ToolDefinition
from turnkeep_server.runners.session_tools import SESSION_TOOLS
from turnkeep_server.tools.source import Audience
from turnkeep_server.tools.toolbox import Toolbox, ToolsUnavailable

ANY_OBJECT = '{"type":"object","properties":{}}'
_MODES = ("auto", "none", "required")


class Toolsets:
    def __init__(self, agents: Agents, toolbox: Toolbox, mcp_servers: Collection[str]) -> None:
        self._agents = agents
        self._toolbox = toolbox
        self._mcp_servers = mcp_servers

    def using(self, agents: Agents) -> "Toolsets":
        return Toolsets(agents, self._toolbox, self._mcp_servers)

    async def of(
        self, config: v1.AgentConfig, audience: Audience, requested_gates: Sequence[str] = ()
    ) -> list[ToolDefinition]:
        """Raises a `Refusal` rather than leave out a tool, or offer one whose gate has slipped."""
        tools = await self.definitions(config, audience)
        names = {tool.name for tool in tools}
        await self._check_agents_gates(config, names, audience)
        if requested_gates and self._needs_audience(config):  # So admission could not check them.
            await self._check_requested_gates(requested_gates, config, names, audience)
        return tools

    async def instructions(self, config: v1.AgentConfig, audience: Audience) -> str:
        """What the config's MCP servers say about their own use, for the system prompt."""
        try:
            found = await self._toolbox.instructions(config.tools, audience)
        except ToolsUnavailable as problem:
            raise _unavailable(problem) from None
        return "\n\n".join(
            f"The MCP server {name} says this about its tools:\n{text}"
            for name, text in found.items()
        )

    def searches_web(self, config: v1.AgentConfig) -> bool:
        """The provider does the searching, so the model is given no definition of that tool."""
        return WEB_SEARCH in config.tools and WEB_SEARCH in self._agents.built_in

    def has_memory(self, config: v1.AgentConfig) -> bool:
        return MEMORY in config.tools and MEMORY in self._agents.built_in

    def _is_session_tool(self, name: str) -> bool:
        return name == MESSAGE_PEER or (name in SESSION_TOOLS and name in self._agents.built_in)

    def _needs_audience(self, config: v1.AgentConfig) -> bool:
        reached = self._agents.with_subagents(config)
        return any(self._toolbox.needs_audience(each.tools) for each in reached)

    async def definitions(
        self, config: v1.AgentConfig, audience: Audience | None
    ) -> list[ToolDefinition]:
        """The config's client tools come first."""
        tools = {tool.name: tool for tool in client_tools_of(config)}
        for tool in await self._server_tools(config.tools, audience) if config.tools else ():
            tools.setdefault(tool.name, tool)
        return list(tools.values())

    async def check(self, config: v1.AgentConfig, requested: v1.AgentConfig) -> None:
        """`config` is `requested`, resolved."""
        names = {tool.name for tool in config.client_tools}
        own = set(names)
        for index, pattern in enumerate(config.tools):
            found = await self._names_for(pattern, f"config.tools[{index}]")
            if twice := own.intersection(found):
                raise invalid("config.client_tools", f"two tools are named {quoted(min(twice))}")
            names.update(found)

        if self.searches_web(config):
            if WEB_SEARCH in own:
                raise invalid("config.client_tools", f"two tools are named {quoted(WEB_SEARCH)}")
            if any(matches(WEB_SEARCH, pattern) for pattern in config.require_approval):
                text = "cannot gate web_search, which the provider runs; leave that tool out"
                raise invalid("config.require_approval", text)

        choice = config.tool_choice
        is_known = not self._toolbox.needs_audience(config.tools)  # Which tools it has.
        if is_known and choice == "required" and not names:
            raise invalid("config.tool_choice", "is `required`, but the agent has no tools")
        if is_known and config.HasField("tool_choice") and choice not in (*_MODES, *names):
            text = f"{quoted(choice)} is not {', '.join(_MODES)} or one of the agent's tools"
            raise Refusal(v1.ERROR_REASON_UNKNOWN_TOOL, text, field="config.tool_choice")

        if not self._needs_audience(config):
            await self._check_requested_gates(requested.require_approval, config, names, None)
            await self._check_agents_gates(config, names, None)

    async def _check_requested_gates(
        self,
        gates: Sequence[str],
        config: v1.AgentConfig,
        names: set[str],
        audience: Audience | None,
    ) -> None:
        for index, pattern in enumerate(gates):
            if not await self._gates_something(pattern, names, config, audience):
                text = f"{quoted(pattern)} matches none of the agent's tools, so it gates nothing"
                field = f"config.require_approval[{index}]"
                raise Refusal(v1.ERROR_REASON_UNKNOWN_TOOL, text, field=field)

    async def _check_agents_gates(
        self, config: v1.AgentConfig, names: set[str], audience: Audience | None
    ) -> None:
        """Start-up checks a named agent's, but an MCP server may have been down, or changed."""
        if not isinstance(agent := self._agents.find(config.agent_id), NamedAgent):
            return
        for pattern in agent.config.require_approval:
            if not await self._gates_something(pattern, names, agent.config, audience):
                key = f"agents.{config.agent_id}.require_approval"
                text = f"{quoted(pattern)} in {key} matches none of the agent's tools"
                raise Refusal(v1.ERROR_REASON_TOOLS_UNAVAILABLE, text)

    async def _gates_something(
        self, pattern: str, names: set[str], config: v1.AgentConfig, audience: Audience | None
    ) -> bool:
        if pattern == "*" or pattern in self._agents.gated:
            return True
        if any(matches(name, pattern) for name in names):
            return True
        for reached in self._agents.with_subagents(config):
            tools = await self.definitions(reached, audience)
            if any(matches(tool.name, pattern) for tool in tools):
                return True
        return False

    async def _names_for(self, pattern: str, field: str) -> list[str]:
        if pattern.startswith(SUBAGENT_PREFIX):
            self._agents.agent(pattern.removeprefix(SUBAGENT_PREFIX), field)
        if pattern.startswith(DELEGATING) or self._is_session_tool(pattern):
            return [pattern]
        if pattern == WEB_SEARCH and pattern in self._agents.built_in:
            return []
        server, dot, _ = pattern.partition(".")
        if dot and server in self._mcp_servers:
            await self._server_tools([f"{server}.*"], None)  # So that one which is down says so.
        try:
            found = [tool.name for tool in await self._toolbox.offered([pattern])]
        except ToolsUnavailable as problem:
            reason = v1.ERROR_REASON_UNKNOWN_TOOL
            if is_glob(pattern) or pattern in self._agents.built_in:
                reason = v1.ERROR_REASON_TOOLS_UNAVAILABLE
            raise Refusal(reason, str(problem), field=field, detail=problem.detail) from None
        # An MCP server may well have no tools, and offer only resources or instructions.
        is_whole_server = any(pattern in ("*", "*.*", f"{each}.*") for each in self._mcp_servers)
        if not (found or is_whole_server or self._toolbox.needs_audience([pattern])):
            text = f"{quoted(pattern)} matches none of this server's tools"
            raise Refusal(v1.ERROR_REASON_UNKNOWN_TOOL, text, field=field)
        return found

    async def _server_tools(
        self, patterns: Collection[str], audience: Audience | None
    ) -> list[ToolDefinition]:
        built_in, operators = [], []
        for pattern in patterns:
            if pattern.startswith(SUBAGENT_PREFIX):
                agent_id = pattern.removeprefix(SUBAGENT_PREFIX)
                found = self._agents.find(agent_id)  # If it has gone in mid-turn, its calls fail.
                purpose = found.description if isinstance(found, NamedAgent) else ""
                description = (
                    f"Hands a task to the agent {agent_id}, and returns its answer. {purpose}"
                )
                built_in.append(
                    ToolDefinition(pattern, description.strip(), subagents.ARGUMENTS_SCHEMA)
                )
            elif pattern.startswith(BACKEND_PREFIX):
                description = (
                    f"Hands a task to the coding agent {pattern.removeprefix(BACKEND_PREFIX)}, "
                    "which can read and change files and run commands, and returns its answer."
                )
                built_in.append(ToolDefinition(pattern, description, subagents.ARGUMENTS_SCHEMA))
            elif self._is_session_tool(pattern):
                built_in.append(SESSION_TOOLS[pattern])
            elif pattern != WEB_SEARCH or pattern not in self._agents.built_in:
                operators.append(pattern)
        try:
            offered = await self._toolbox.offered(operators, audience)
        except ToolsUnavailable as problem:
            raise _unavailable(problem) from None
        return [ToolDefinition(t.name, t.description, t.schema_json) for t in offered] + built_in


def client_tools_of(config: v1.AgentConfig) -> list[ToolDefinition]:
    return [
        ToolDefinition(tool.name, tool.description, tool.input_schema_json or ANY_OBJECT)
        for tool in config.client_tools
    ]


def _unavailable(problem: ToolsUnavailable) -> Refusal:
    return Refusal(v1.ERROR_REASON_TOOLS_UNAVAILABLE, str(problem), detail=problem.detail)
