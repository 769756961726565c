"""The tools that the server runs: built-in ones, Python functions, and those of MCP servers."""

import asyncio
import contextlib
import importlib
import traceback
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable, Mapping, Sequence
from fnmatch import fnmatchcase
from typing import TYPE_CHECKING

import structlog

from turnkeep import v1
from turnkeep.context import ToolContext
from turnkeep_server.base.errors import quoted
from turnkeep_server.base.threads import in_thread
from turnkeep_server.config.hooks import hooks_in
from turnkeep_server.config.schema import Config
from turnkeep_server.config.secrets import redactor_for
from turnkeep_server.core.rules.configs.agents import is_glob
from turnkeep_server.sandbox.sandbox import Sandbox
from turnkeep_server.tools import results
from turnkeep_server.tools.builtin.source import BuiltIns
from turnkeep_server.tools.builtin.tool import Loan
from turnkeep_server.tools.python.hooks import Hook
from turnkeep_server.tools.source import Audience, ServerTool, ToolsUnavailable
from turnkeep_server.tools.threads import ToolLoop

if TYPE_CHECKING:
    from turnkeep_server.tools.mcp.pool import UserPool
    from turnkeep_server.tools.mcp.server import McpServer
    from turnkeep_server.tools.python.tool import PythonTool

__all__ = ["ServerTool", "Toolbox", "ToolsUnavailable"]


class Toolbox:
    def __init__(self, config: Config, environ: Mapping[str, str], sandbox: Sandbox) -> None:
        self._config = config
        self._sandbox = sandbox
        self._environ = environ
        self._redact = redactor_for(config, environ)
        self._loop = ToolLoop()
        self._built_ins = BuiltIns(sandbox, config.tools)
        self._functions: dict[str, PythonTool] = {}
        self._servers: dict[str, McpServer] = {}
        self._pools: dict[str, UserPool] = {}  # For the servers that take users' own headers.
        self.hooks: dict[str, Hook] = {}  # By section. They share the tools' event loop.

    async def start(self) -> None:
        """Raises `SetupError`. MCP servers connect in the background, and may be down."""
        if self._config.tools:
            await in_thread(self._import_functions)
        for hook in hooks_in(self._config):
            self.hooks[hook.section] = await in_thread(Hook, hook, self._loop, self._redact)
        if self._config.mcp:
            await in_thread(importlib.import_module, "turnkeep_server.tools.mcp.pool")
            from turnkeep_server.tools.mcp.http import HttpTransport
            from turnkeep_server.tools.mcp.pool import UserPool
            from turnkeep_server.tools.mcp.server import McpServer
            from turnkeep_server.tools.mcp.stdio import StdioTransport

            environ, redact = self._environ, self._redact
            for name, config in self._config.mcp.items():
                if config.url is None:
                    stdio = StdioTransport(name, config, environ, redact, self._sandbox)
                    self._servers[name] = McpServer(name, config, stdio, redact)
                    continue
                http = HttpTransport(name, config, environ)
                if fetch := self.hooks.get(f"mcp.{name}"):
                    self._pools[name] = UserPool(name, config, http, redact, fetch.credentials)
                else:
                    self._servers[name] = McpServer(name, config, http, redact)
            for server in self._servers.values():
                server.start()

    def hide(self, secrets: Iterable[str]) -> None:
        self._redact.learn(secrets)

    def key_functions(self) -> dict[str, Callable[[ToolContext], Awaitable[object]]]:
        """By provider, what its `api_key_from` names."""
        hooks = {name: self.hooks.get(f"providers.{name}") for name in self._config.providers}
        return {name: hook.credentials for name, hook in hooks.items() if hook}

    async def offered(
        self, patterns: Sequence[str], audience: Audience | None = None
    ) -> list[ServerTool]:
        """The tools that match, in order of name, or `ToolsUnavailable`.

        A built-in tool takes its exact name, and `*` is every other tool. Any other pattern with no
        dot is for Python tools; with one, the part before the first dot is for a server's name, and
        the rest for its own name for a tool.

        With no `audience`, it leaves out the servers that list their tools only to a user.
        """
        found: dict[str, ServerTool] = {}
        for pattern in patterns:
            if pattern in self._built_ins:
                found[pattern] = await self._built_ins.offered(pattern)
            elif "." not in pattern:
                for name in _matching(self._functions, pattern):
                    found[name] = self._functions[name].tool
        wanted = self._by_server(patterns, audience)
        for name in wanted.keys() & self._servers.keys():
            self._servers[name].start()  # So that several that are down reconnect side by side.
        for name, own_patterns in wanted.items():
            async with self._server(name, audience) as server:
                tools = await server.tools()
            for pattern in own_patterns:
                found.update((tools[own].name, tools[own]) for own in _matching(tools, pattern))
        for pattern in patterns:
            if pattern not in found and not is_glob(pattern):
                head, dot, tail = pattern.partition(".")
                if dot and head in self._pools and audience is None:
                    continue
                if dot and head in self._config.mcp:
                    raise ToolsUnavailable(f"the MCP server {head} has no tool {quoted(tail)}")
                raise ToolsUnavailable(f"this server has no tool {quoted(pattern)}")
        return [found[name] for name in sorted(found)]

    def needs_audience(self, patterns: Sequence[str]) -> bool:
        """Whether they draw on an MCP server that lists its tools only to a user."""
        heads = (each.partition(".")[0] for each in patterns if "." in each or each == "*")
        return bool(self._pools) and any(_matching(self._pools, head) for head in heads)

    async def instructions(
        self, patterns: Sequence[str], audience: Audience | None = None
    ) -> dict[str, str]:
        """By name, what each MCP server that the patterns draw on says about its own use."""
        found = {}
        for name, own_patterns in sorted(self._by_server(patterns, audience).items()):
            async with self._server(name, audience) as server:
                tools = await server.tools()
            is_used = "*" in own_patterns or any(_matching(tools, each) for each in own_patterns)
            if is_used and server.instructions:
                found[name] = server.instructions
        return found

    async def call(
        self, name: str, arguments_json: str, context: ToolContext, loan: Loan | None = None
    ) -> v1.ToolResult:
        """Makes the call at most once. Raises only `CancelledError`, and passes that on."""
        source, dot, own_name = name.partition(".")
        try:
            if name in self._functions:
                result = await self._functions[name].call(arguments_json, context)
            elif name in self._built_ins and loan is not None:
                result = await self._built_ins.call(name, arguments_json, loan)
            elif dot and source in self._config.mcp:
                async with self._server(source, Audience(context)) as server:
                    result = await server.call(own_name, arguments_json, context)
            else:
                result = results.not_run(f"this server has no tool {quoted(name)}")
        except ToolsUnavailable as problem:
            result = results.not_run(str(problem))
        except Exception:
            trace = self._redact(traceback.format_exc())
            structlog.get_logger().error("a tool call broke", tool=name, exception=trace)
            result = results.unknown("the server met an internal error")
        result.tool_call_id = context.call_id
        result.name = name
        return result

    async def check(self) -> Mapping[str, str]:
        """Asks each MCP server for its tools. Gives what is amiss with each, or ""."""
        problems = await asyncio.gather(*(server.check() for server in self._servers.values()))
        return dict(zip(self._servers, problems, strict=True))

    async def close(self) -> None:
        for function in self._functions.values():
            function.close()
        for hook in self.hooks.values():
            hook.close()
        await asyncio.gather(
            self._loop.close(),
            *(each.close() for each in self._servers.values()),
            *(each.close() for each in self._pools.values()),
        )

    @contextlib.asynccontextmanager
    async def _server(self, name: str, audience: Audience | None) -> AsyncIterator["McpServer"]:
        if name in self._servers:
            yield self._servers[name]
        else:
            assert audience is not None
            async with self._pools[name].server_for(audience) as server:
                yield server

    def _by_server(
        self, patterns: Sequence[str], audience: Audience | None
    ) -> dict[str, list[str]]:
        """For each MCP server, the patterns over its own names for its tools."""
        wanted: dict[str, list[str]] = {}
        for pattern in patterns:
            head, dot, tail = pattern.partition(".")
            if dot or pattern == "*":
                for name in _matching(self._config.mcp if audience else self._servers, head):
                    wanted.setdefault(name, []).append(tail if dot else "*")
        return wanted

    def _import_functions(self) -> None:
        from turnkeep_server.tools.python.importing import import_function
        from turnkeep_server.tools.python.tool import PythonTool

        for name, config in self._config.tools.items():
            function = import_function(name, config, self._redact)
            self._functions[name] = PythonTool(function, config.timeout, self._loop, self._redact)


def _matching(names: Mapping[str, object], pattern: str) -> list[str]:
    if pattern == "*":
        return list(names)
    if pattern in names:
        return [pattern]
    return [name for name in names if fnmatchcase(name, pattern)] if is_glob(pattern) else []
