"""Offers the built-in tools, and makes their calls."""

import json
from collections.abc import Collection

import msgspec

from turnkeep import v1
from turnkeep_server.core.log.tool_names import IN_FOLDER
from turnkeep_server.sandbox.sandbox import Sandbox
from turnkeep_server.tools import results
from turnkeep_server.tools.builtin.files import EditFile, ReadFile, WriteFile
from turnkeep_server.tools.builtin.memory import Memory
from turnkeep_server.tools.builtin.shell import Shell
from turnkeep_server.tools.builtin.tool import BuiltIn, Loan
from turnkeep_server.tools.source import ServerTool, ToolsUnavailable

_TOOLS: tuple[type[BuiltIn], ...] = (Shell, ReadFile, WriteFile, EditFile, Memory)


class BuiltIns:
    def __init__(self, sandbox: Sandbox, taken: Collection[str]) -> None:
        """`taken` has the names of the operator's tools, which win."""
        self._sandbox = sandbox
        self._kinds = {kind.name: kind for kind in _TOOLS if kind.name not in taken}
        self._tools = {name: _definition(kind) for name, kind in self._kinds.items()}

    def __contains__(self, name: str) -> bool:
        return name in self._kinds

    async def offered(self, name: str) -> ServerTool:
        """Raises `ToolsUnavailable`."""
        if name in IN_FOLDER and not (status := await self._sandbox.status()).confines:
            problem = (
                f"the tool {name} runs only in a sandbox, and this server has none: it needs "
                'bubblewrap, or Linux 6.7 or later with Landlock, and [sandbox] kind not "none"'
            )
            raise ToolsUnavailable(problem, status.tried)
        return self._tools[name]

    async def call(self, name: str, arguments_json: str, loan: Loan) -> v1.ToolResult:
        try:
            await self.offered(name)  # Another replica may have offered it.
            call = msgspec.json.decode(arguments_json, type=self._kinds[name], strict=False)
        except ToolsUnavailable as problem:
            return results.not_run(str(problem))
        except msgspec.DecodeError as error:
            return results.not_run(f"its arguments are not valid: {error}")
        return await call.run(loan)


def _definition(kind: type[BuiltIn]) -> ServerTool:
    schema = msgspec.json.schema(kind)["$defs"][kind.__name__]
    del schema["title"]
    return ServerTool(kind.name, kind.description, json.dumps(schema, separators=(",", ":")))
