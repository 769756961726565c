"""Holds the lists of tools in an MCP server's section against the tools that it has."""

from collections.abc import Collection
from dataclasses import dataclass

from turnkeep_server.base.errors import quoted
from turnkeep_server.config.schema import McpConfig
from turnkeep_server.config.tools import readings
from turnkeep_server.core.rules.configs.agents import matches


@dataclass(frozen=True, slots=True)
class Faults:
    unsafe: str = ""  # While there is one, none of the server's tools is offered or run.
    harmless: str = ""


def faults_in_rules(server: str, config: McpConfig, own_names: Collection[str]) -> Faults:
    def matched(entry: str) -> list[set[str]]:
        """The tools that each reading of the entry matches, where it matches any."""
        found = (
            {name for name in own_names if matches(name, reading)}
            for reading in readings(server, entry)
        )
        return [names for names in found if names]

    unsafe, harmless = [], []
    for entry in _entries(config.require_approval):
        if not matched(entry):
            key = f"mcp.{server}.require_approval"
            unsafe.append(f"{quoted(entry)} in {key} matches none of its tools")
    for entry in _entries(config.idempotent):
        where, found = f"{quoted(entry)} in mcp.{server}.idempotent", matched(entry)
        if not found:
            harmless.append(f"{where} matches none of its tools")
        elif found[0] != found[-1]:
            whole = quoted(f"{server}.{entry}")
            unsafe.append(f"{where} can be read two ways: write {whole}, or drop the server's name")
    for entry in _entries(config.background):
        if not matched(entry):
            where = f"{quoted(entry)} in mcp.{server}.background"
            harmless.append(f"{where} matches none of its tools")
    return Faults("; ".join(unsafe), "; ".join(harmless))


def _entries(setting: bool | list[str]) -> list[str]:
    """`*` cannot be a slip of the pen, even while the server has no tools."""
    return [] if isinstance(setting, bool) else [entry for entry in setting if entry != "*"]
