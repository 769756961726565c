"""Turns a requested config into the one that a turn runs with."""

from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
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
from turnkeep_server.core.rules.configs import merging

Stage: TypeAlias = v1.GuardStage.ValueType

_ADDED_UP = ("require_approval", "budget")


def matches(name: str, pattern: str) -> bool:
    return name == pattern or fnmatchcase(name, pattern)


def is_glob(pattern: str) -> bool:
    return any(character in pattern for character in "*?[")


@dataclass(frozen=True)
class NamedAgent:
    config: v1.AgentConfig
    description: str = ""
    version: str = ""


_NO_AGENT = NamedAgent(v1.AgentConfig())

# What an owner has under an `ID` or `ID@N`: an agent, the reason that it is unusable, or nothing.
Stored: TypeAlias = NamedAgent | Refusal | None


class AgentNeeded(Exception):
    """A decision has met what may be a stored agent. Read that one, and decide again."""

    def __init__(self, reference: str) -> None:
        self.reference = reference


def agents_hint(of_file: Iterable[str]) -> str:
    names = ", ".join(dict.fromkeys(["default", *of_file]))
    return f"(you can name {names}, or an agent that you have stored)"


def subagents_named(config: v1.AgentConfig) -> list[str]:
    if not config.tools:
        return []
    tools = (name for name in config.tools if name.startswith(SUBAGENT_PREFIX))
    return [name.removeprefix(SUBAGENT_PREFIX) for name in tools]


@dataclass(frozen=True)
class GuardBinding:
    name: str
    stage: Stage
    agent_ids: frozenset[str]  # Empty if it binds every session.


@dataclass(frozen=True)
class Agents:
    """What the operator has set up, and those of one owner's stored agents that have been read."""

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
    stored: Mapping[str, Stored] = field(default_factory=dict)
    may_ask: bool = False  # Whether one that has not been read raises `AgentNeeded`.

    @cached_property
    def asking(self) -> "Agents":
        return replace(self, may_ask=True)

    def resolve(self, requested: v1.AgentConfig) -> v1.AgentConfig:
        config = v1.AgentConfig()
        agent_id = self.agent_id(requested)
        base = self.agent_of(requested).config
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
            config.CopyFrom(requested)
        if merging.adds_to_agent(requested):
            merging.fill_in_agents_tools(config, base)
        is_stored = bool(agent_id) and agent_id not in self.named
        if is_stored and self.default_agent and not base.backend:
            self._hold_to_default_agent(config)
        if declared := (config if is_stored else requested).client_tools:
            self._gate_worker_tools(config, {tool.name for tool in declared})
        if not config.backend:
            config.model = config.model or self.default_model
            config.max_iterations = config.max_iterations or limits.DEFAULT_ITERATIONS
        if config.tools or config.require_approval:
            gates = [gate for gate in self.gated if _may_overlap(gate, config.tools)]
            config.require_approval[:] = dict.fromkeys([*config.require_approval, *gates])
        return config

    def _hold_to_default_agent(self, config: v1.AgentConfig) -> None:
        """Its gates and budget bind a config that a request sends, so storing one sheds neither."""
        default = self.named[self.default_agent].config
        config.require_approval.extend(default.require_approval)
        if default.HasField("budget"):
            config.budget.CopyFrom(_tighter(default.budget, config.budget))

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

    def reference(self, requested: v1.AgentConfig) -> str:
        """`ID` or `ID@N`. Empty if it is no named agent."""
        if requested.backend and not requested.agent_id:
            return ""  # The default agent's model and tools would mean nothing to a CLI.
        return self.default_agent if requested.agent_id in ("", "default") else requested.agent_id

    def agent_id(self, requested: v1.AgentConfig) -> str:
        reference = self.reference(requested)
        return reference.partition("@")[0] or reference

    def is_unread(self, reference: str) -> bool:
        """Whether only the store can say what it stands for. The file's ids are never sought."""
        is_known = reference.partition("@")[0] in self.named or reference in self.stored
        return bool(reference) and not is_known

    def find(self, reference: str) -> Stored:
        if self.may_ask and self.is_unread(reference):
            raise AgentNeeded(reference)
        return self.named.get(reference) or self.stored.get(reference)

    def agent(self, reference: str, field: str) -> NamedAgent:
        found = self.find(reference)
        if isinstance(found, Refusal):
            raise found.at(field)
        if found is None:
            text = f"there is no agent {quoted(reference)} {agents_hint(self.named)}"
            raise Refusal(v1.ERROR_REASON_UNKNOWN_AGENT, text, field=field)
        return found

    def agent_of(self, requested: v1.AgentConfig) -> NamedAgent:
        reference = self.reference(requested)
        if not reference:
            return _NO_AGENT
        return self.agent(reference, "config.agent_id")

    def with_subagents(self, config: v1.AgentConfig) -> Iterator[v1.AgentConfig]:
        """The config, and then that of each agent which it can reach."""
        waiting, seen = [config], set()
        while waiting:
            yield (each := waiting.pop())
            for reference in subagents_named(each):
                if reference not in seen and isinstance(found := self.find(reference), NamedAgent):
                    seen.add(reference)
                    waiting.append(found.config)

    def guards_of(self, agent_ids: Collection[str], stage: Stage) -> list[str]:
        """The default agent's also bind stored agents, as they bind a config that is sent."""
        bound = {each if each in self.named else self.default_agent for each in agent_ids if each}
        return [
            each.name
            for each in self.guards
            if each.stage == stage and not (each.agent_ids and each.agent_ids.isdisjoint(bound))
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
