"""Tries the sandbox, and says what it leaves open."""

import os
from collections.abc import Mapping

from turnkeep_server.checkup.finding import Finding
from turnkeep_server.config.sandbox import GrantsConfig
from turnkeep_server.config.schema import Config
from turnkeep_server.core.log.tool_names import IN_FOLDER
from turnkeep_server.sandbox.sandbox import Sandbox


async def check_sandbox(config: Config, sandbox: Sandbox) -> list[Finding]:
    """Nothing, if the configuration names nothing that would be confined."""
    sections = {f"backends.{k}": v.sandbox for k, v in config.backends.items() if v.enabled}
    sections |= {f"workspaces.{k}": v.sandbox for k, v in config.workspaces.items()}
    sections |= {f"mcp.{k}": v.sandbox for k, v in config.mcp.items() if v.sandbox}
    if not (sections or _names_built_ins(config)):
        return []
    status = await sandbox.status()
    said = ". ".join(filter(None, [status.kind, status.detail]))
    said += f" ({status.tried})" if status.tried else ""
    if not status.kind:
        return [Finding("problem", "sandbox", said)]
    return [Finding("ok" if status.confines else "unsure", "sandbox", said), *_missing(sections)]


def _names_built_ins(config: Config) -> bool:
    named = {tool for agent in config.agents.values() for tool in agent.tools}
    for section in filter(None, (config.auth, *config.owners.values())):
        named.update(entry.removeprefix("tool:") for entry in section.allow)
    return any(name in named and name not in config.tools for name in IN_FOLDER)


def _missing(sections: Mapping[str, GrantsConfig]) -> list[Finding]:
    return [
        Finding("problem", "sandbox", f"{name}.sandbox: {path} does not exist")
        for name, grants in sections.items()
        for path in (*grants.read, *grants.write)
        if not os.path.exists(path)
    ]
