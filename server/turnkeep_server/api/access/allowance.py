"""Which agents, models, tools, backends and workspaces an owner may name.

It goes by names alone, so a refusal is the same whether or not the thing exists.
"""

import fnmatch
import json
import re
from collections.abc import Iterator, Sequence

from turnkeep import v1
from turnkeep_server.base.errors import Refusal, quoted
from turnkeep_server.config.schema import Config
from turnkeep_server.core.log.tool_names import DELEGATING, SUBAGENT_PREFIX
from turnkeep_server.core.rules.configs.agents import Agents, NamedAgent

# A request that names one of these sets its value, so the agent's having it grants nothing.
_OPTIONS = "provider_options_json"


class Allowance:
    def __init__(self, entries: Sequence[str], agents: Agents) -> None:
        self._agents = agents
        if agents.default_agent:
            entries = [*entries, SUBAGENT_PREFIX + agents.default_agent]
        self._entries = frozenset(entries)
        only_stars = (re.sub(r"[?\[]", r"[\g<0>]", entry) for entry in entries)
        self._patterns = [re.compile(fnmatch.translate(entry)) for entry in only_stars]

    def has(self, needed: str) -> bool:
        """`needed` is written like an entry, such as `backend:codex`."""
        if needed.startswith("tool:") and needed.removeprefix("tool:") in self._agents.built_in:
            return needed in self._entries
        if needed.startswith("tool:") and "[" in needed:
            # A glob's * and ? can only fall within an entry's *, but "[_get]" would pass for text.
            needed = needed.partition("[")[0] + "*"
        return any(pattern.match(needed) for pattern in self._patterns)

    def agents(self) -> list[str]:
        """The named agents that the owner may use."""
        return [name for name in self._agents.named if self.has(SUBAGENT_PREFIX + name)]

    def check(self, requested: v1.AgentConfig, agents: Agents | None = None) -> None:
        """`agents` has the owner's stored agents that it reaches. They need no entry."""
        agents = agents or self._agents
        reference = agents.reference(requested)
        stored = agents.stored.get(reference)
        if isinstance(stored, Refusal) and stored.reason == v1.ERROR_REASON_NOT_ALLOWED:
            raise stored.at("config.agent_id")
        if reference and not stored and not self.has(SUBAGENT_PREFIX + reference):
            raise _not_allowed("agent_id", SUBAGENT_PREFIX + reference)
        # What the agent has of its own may be named again, but what it has as a tool only so.
        granted = {(False, f"model:{agents.default_model}")}
        granted.update((True, SUBAGENT_PREFIX + name) for name, it in agents.stored.items() if it)
        if isinstance(agent := agents.find(reference), NamedAgent):
            own = (each for each in _needs(agent.config) if each[0] != _OPTIONS)
            granted.update(("tools" in field, needed) for field, needed in own)
        for field, needed in _needs(requested):
            if ("tools" in field, needed) not in granted and not self.has(needed):
                raise _not_allowed(field, needed)


class Allowances:
    """Each owner's, from its own section and `[auth] allow`."""

    def __init__(self, config: Config, agents: Agents) -> None:
        everyones = config.auth.allow if config.auth else ()
        sections = config.owners.items() if config.auth else ()
        self._own = {name: Allowance([*everyones, *each.allow], agents) for name, each in sections}
        self._least = Allowance(everyones, agents) if config.auth else None

    def of(self, owner: str) -> Allowance | None:
        """None with auth off, when anything may be used."""
        return self._own.get(owner, self._least)

    def check(self, owner: str, requested: v1.AgentConfig, agents: Agents) -> None:
        if allowance := self.of(owner):
            allowance.check(requested, agents)


def _not_allowed(field: str, needed: str) -> Refusal:
    text = f"your owner may not use {quoted(needed)}; ask the operator for that `allow` entry"
    return Refusal(v1.ERROR_REASON_NOT_ALLOWED, text, field=f"config.{field}")


def _needs(config: v1.AgentConfig) -> Iterator[tuple[str, str]]:
    """Each field that names something of the operator's, with the entry that would allow it."""
    if config.backend:
        yield "backend", f"backend:{config.backend}"
    if config.workspace.name:
        yield "workspace.name", f"workspace:{config.workspace.name}"
    if config.model:
        yield "model", f"model:{config.model}"
    for index, name in enumerate(config.fallback_models):
        yield f"fallback_models[{index}]", f"model:{name}"
    for index, name in enumerate(config.tools):
        if name:  # An empty one stands for the named agent's own tools.
            yield f"tools[{index}]", name if name.startswith(DELEGATING) else f"tool:{name}"
    for key in json.loads(config.provider_options_json or "{}"):
        yield _OPTIONS, f"option:{key}"
