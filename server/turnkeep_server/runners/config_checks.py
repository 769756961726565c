"""Whether this server can run a config: its agent, models and tools must all exist."""

from dataclasses import dataclass

from turnkeep import v1
from turnkeep.context import ToolContext
from turnkeep_server.backends.backend import BackendError
from turnkeep_server.backends.catalog import Backends
from turnkeep_server.base.errors import Refusal, invalid
from turnkeep_server.core.log.tool_names import BACKEND_PREFIX
from turnkeep_server.core.rules import consults, guarding
from turnkeep_server.core.rules.configs.agents import Agents
from turnkeep_server.models.catalog import Models
from turnkeep_server.runners.cli.consult import refusal_for
from turnkeep_server.runners.toolsets import Toolsets
from turnkeep_server.tools.source import Audience

_FOR_ANY_CLI = ("agent_id", "backend", "workspace", "approval_timeout", "budget")


@dataclass(frozen=True)
class ConfigChecker:
    agents: Agents
    models: Models
    toolsets: Toolsets
    backends: Backends

    def using(self, agents: Agents) -> "ConfigChecker":
        return ConfigChecker(agents, self.models, self.toolsets.using(agents), self.backends)

    async def check(self, requested: v1.AgentConfig) -> None:
        config = self.agents.resolve(requested)
        try:
            await self._check_backends(config)
        except BackendError as error:
            raise refusal_for(error) from None
        if config.backend:
            return
        self.models.check(config.model)
        for index, name in enumerate(config.fallback_models):
            try:
                self.models.check(name)
            except Refusal as refusal:
                raise refusal.at(f"config.fallback_models[{index}]") from None
        await self.toolsets.check(config, requested)

    async def schema_for_edit(self, config: v1.AgentConfig, tool: str, context: ToolContext) -> str:
        """The schema that an approver's edit of a call must match. Empty takes any object."""
        if not config.backend:
            tools = await self.toolsets.of(config, Audience(context))
            return next((each.schema_json for each in tools if each.name == tool), "")
        if not self.backends.get(config.backend).supports.edited_approvals:
            text = "of this kind takes no edit; allow the call as it is, or deny it"
            raise consults.unsupported(text, "arguments_json")
        return ""

    async def _check_backends(self, config: v1.AgentConfig) -> None:
        if config.backend:
            guarding.check_cli(self.agents, {config.agent_id}, "config.backend")
            supports = (await self.backends.require(config.backend)).supports
            for field, value in config.ListFields():
                is_taken = field.name in _FOR_ANY_CLI or getattr(supports, field.name, False)
                if not is_taken and value is not False:
                    text = f"such as {config.backend} does not take this; leave it unset"
                    raise consults.unsupported(text, f"config.{field.name}")
        consulted = False
        for index, name in enumerate(config.tools):
            if name.startswith(BACKEND_PREFIX):
                consulted = True
                guarding.check_cli(self.agents, {config.agent_id}, f"config.tools[{index}]")
                try:
                    await self.backends.require(name.removeprefix(BACKEND_PREFIX))
                except Refusal as refusal:
                    raise refusal.at(f"config.tools[{index}]") from None
        if config.HasField("workspace"):
            tools = (name for each in self.agents.with_subagents(config) for name in each.tools)
            if not (config.backend or consulted or any(map(self.agents.works_in_folder, tools))):
                text = "needs a backend, a backend:NAME tool, or a built-in tool such as shell"
                raise invalid("config.workspace", text)
            await self.backends.workspaces.check(config.workspace.name, config.workspace.ref)
