"""The operator's functions that are not tools: guards, and those that fetch credentials."""

from collections.abc import Iterator
from typing import NamedTuple

from turnkeep_server.base import limits
from turnkeep_server.base.errors import quoted
from turnkeep_server.config.decode import BadValue
from turnkeep_server.config.schema import Config
from turnkeep_server.config.tools import check_entry, check_function_name


class HookConfig(NamedTuple):
    section: str  # Such as `mcp.github`.
    key: str  # That names the function within the section.
    python: str
    folder: str
    timeout: float = limits.CREDENTIALS_SECONDS
    subject: str = ""  # What it takes before the context, in words.


def hooks_in(config: Config) -> Iterator[HookConfig]:
    for name, guard in config.guards.items():
        subject = "the call" if guard.on == "tool_call" else "the text"
        section = f"guards.{name}"
        yield HookConfig(section, "python", guard.python, guard.folder, guard.timeout, subject)
    for name, server in config.mcp.items():
        if server.headers_from is not None:
            yield HookConfig(f"mcp.{name}", "headers_from", server.headers_from, server.folder)
    for name, provider in config.providers.items():
        if (python := provider.api_key_from) is not None:
            yield HookConfig(f"providers.{name}", "api_key_from", python, provider.folder)


def check_hooks(config: Config) -> None:
    for hook in hooks_in(config):
        check_function_name(f"{hook.section}.{hook.key}", hook.python)
    for name, guard in config.guards.items():
        check_entry("guards", name, guard.timeout)
        # A slip here would leave an agent unguarded, and nothing would show it.
        if guard.agents == ():
            raise BadValue(f"guards.{name}.agents", "is empty; to bind all agents, leave it out")
        for agent in guard.agents or ():
            if agent not in config.agents and not (agent == "default" and config.default_agent):
                problem = f"there is no [agents] section named {quoted(agent)}"
                raise BadValue(f"guards.{name}.agents", problem)
    for name, provider in config.providers.items():
        if provider.api_key_from and provider.api_key_env:
            raise BadValue(f"providers.{name}", "set api_key_env or api_key_from, not both")
        if provider.api_key_file and (provider.api_key_env or provider.api_key_from):
            problem = "api_key_file goes with neither api_key_env nor api_key_from"
            raise BadValue(f"providers.{name}", problem)
