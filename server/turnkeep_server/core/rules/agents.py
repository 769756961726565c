"""Turns a requested config into the one that a turn runs with."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from functools import cached_property
from typing import TypeAlias

from turnkeep import v1
from turnkeep_server.base import limits
from turnkeep_server.base.errors import Refusal, quoted
from turnkeep_server.core.log.records import micros
from turnkeep_server.core.log.tool_names import (
    BUILT_IN,
    IN_FOLDER,
    MEMORY,
    MESSAGE_PEER,
    READ_FILE,
    SUBAGENT_PREFIX,
)
from turnkeep_server.core.rules import merging

Stage: TypeAlias = v1.GuardStage.ValueType

_ADDED_UP = ("require_approval", "budget")
_NO_AGENT = v1.AgentConfig()


def matches(name: str, pattern: str) -> bool:
    return name == pattern or fnmatchcase(name, pattern)


def is_glob(pattern: str) -> bool:
    return any(character in pattern for character in "*?[")


@dataclass(frozen=True)
class NamedAgent:
    config: v1.AgentConfig
    description: str = ""


@dataclass(frozen=True)
class GuardBinding:
    name: str
    stage: Stage
    agent_ids: frozenset[str]  # Empty if it binds every session.


@dataclass(frozen=True)
class Agents:
    """What the operator has set up."""

    default_model: str
    named: Mapping[str, NamedAgent] = field(default_factory=dict)
    default_agent: str = ""
    # Names and globs of the operator's tools.
    gated: Sequence[str] = ()
    idempotent: Sequence[str] = ()
    sequential: Sequence[str] = ()
    background: Sequence[str] = ()
    built_in: Collection[str] = BUILT_IN  # Less those whose names the operator's tools have.
    guards: Sequence[GuardBinding] = ()  # In the order in which they run.
    heartbeat_interval: int = 10 * limits.SECOND

    def resolve(self, requested: v1.AgentConfig) -> v1.AgentConfig:
        config = v1.AgentConfig()
        agent_id = self.agent_id(requested)
        base = self.agent(agent_id, "config.agent_id").config if agent_id else _NO_AGENT
        if agent_id:
            config.MergeFrom(base)
            for given, _ in requested.ListFields():
                if given.name not in _ADDED_UP:
                    config.ClearField(given.name)  # type: ignore[arg-type]
            config.MergeFrom(requested)
            config.agent_id = agent_id
            if base.HasField("budget"):
                config.budget.CopyFrom(_tighter(base.budget, requested.budget))
        else:
            config.MergeFrom(requested)
        if merging.adds_to_agent(requested):
            merging.fill_in_agents_tools(config, base)
        if requested.client_tools:
            self._gate_worker_tools(config, {tool.name for tool in requested.client_tools})
        if not config.backend:
            config.model = config.model or self.default_model
            config.max_iterations = config.max_iterations or limits.DEFAULT_ITERATIONS
        if config.tools or config.require_approval:
            gates = [gate for gate in self.gated if _may_overlap(gate, config.tools)]
            config.require_approval[:] = dict.fromkeys([*config.require_approval, *gates])
        return config

    def _gate_worker_tools(self, config: v1.AgentConfig, declared: set[str]) -> None:
        """A request that declares a gated worker tool anew would reach the very same workers."""
        for tool in config.client_tools:
            gated = self._gated_worker_tools.get((tool.queue, tool.name))
            if gated is not None and tool.name in declared:
                tool.idempotent &= gated.idempotent  # Or one approval could run it three times.
                if tool.name not in config.require_approval:
                    config.require_approval.append(tool.name)

    @cached_property
    def _gated_worker_tools(self) -> dict[tuple[str, str], v1.ToolSpec]:
        """Those that a named agent gates, for itself or for its subagents, by queue and name."""
        return {
            (tool.queue, tool.name): tool
            for agent in self.named.values()
            for reached in self.with_subagents(agent.config)
            for tool in reached.client_tools
            if tool.queue and any(matches(tool.name, g) for g in agent.config.require_approval)
        }

    def agent_id(self, requested: v1.AgentConfig) -> str:
        """Empty if it is no named agent."""
        if requested.backend and not requested.agent_id:
            return ""  # The default agent's model and tools would mean nothing to a CLI.
        return self.default_agent if requested.agent_id in ("", "default") else requested.agent_id

    def agent(self, agent_id: str, field: str) -> NamedAgent:
        if agent_id not in self.named:
            known = ", ".join(self.named) or "none"
            text = f"there is no agent {quoted(agent_id)} (the agents are: {known})"
            raise Refusal(v1.ERROR_REASON_UNKNOWN_AGENT, text, field=field)
        return self.named[agent_id]

    def with_subagents(self, config: v1.AgentConfig) -> Iterator[v1.AgentConfig]:
        """The config, and then that of each agent which it can reach."""
        waiting, seen = [config], set()
        while waiting:
            yield (each := waiting.pop())
            for name in each.tools:
                agent_id = name.removeprefix(SUBAGENT_PREFIX)
                if agent_id != name and agent_id in self.named and agent_id not in seen:
                    seen.add(agent_id)
                    waiting.append(self.named[agent_id].config)

    def guards_of(self, agent_ids: Collection[str], stage: Stage) -> list[str]:
        return [
            each.name
            for each in self.guards
            if each.stage == stage and not (each.agent_ids and each.agent_ids.isdisjoint(agent_ids))
        ]

    def works_in_folder(self, name: str) -> bool:
        return name in IN_FOLDER and name in self.built_in

    def is_idempotent(self, name: str) -> bool:
        if name in (READ_FILE, MEMORY) and name in self.built_in:
            return True
        return name == MESSAGE_PEER or any(matches(name, each) for each in self.idempotent)


def _may_overlap(gate: str, tools: Sequence[str]) -> bool:
    """Errs toward yes: two globs overlap unless they name different MCP servers."""

    def server(pattern: str) -> str:
        return pattern.partition(".")[0]

    return any(is_glob(server(tool)) or server(tool) == server(gate) for tool in tools)


def _tighter(base: v1.Budget, requested: v1.Budget) -> v1.Budget:
    tightest = {field.name: value for field, value in base.ListFields()}
    for each, value in requested.ListFields():
        size = micros if each.name == "max_duration" else None
        tightest[each.name] = min(tightest.get(each.name, value), value, key=size)
    return v1.Budget(**tightest)
