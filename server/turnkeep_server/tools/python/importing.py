"""Describes the function that `[tools.NAME]` names."""

import functools
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from turnkeep.context import ToolContext
from turnkeep.functions import FunctionTool
from turnkeep_server.base.errors import SetupError
from turnkeep_server.base.redaction import Redactor
from turnkeep_server.config.schema import ToolConfig
from turnkeep_server.tools.python.finding import context_parameters, find_function
from turnkeep_server.tools.source import ServerTool


@dataclass(frozen=True, slots=True)
class ImportedFunction:
    tool: ServerTool
    is_async: bool
    # Checks the arguments, and returns the call ready to be made.
    bind: Callable[[str, ToolContext], Callable[[], Any]]


def import_function(name: str, config: ToolConfig, redact: Redactor) -> ImportedFunction:
    """Runs the module's code, so it may block."""
    key = f"tools.{name}.python"
    function = find_function(key, config.python, config.folder, redact)
    try:
        return _described(name, function, config.description)
    except Exception as error:
        raise SetupError(redact(f"{key}: {str(error).removeprefix(f'{name}: ')}")) from None


def _described(name: str, function: Any, description: str | None) -> ImportedFunction:
    injected = context_parameters(function)
    described = FunctionTool(function, name=name, description=description, exclude=injected)
    # `invoke` then stops short of the call, which tells bad arguments from a tool's own failure.
    described.function = functools.partial(functools.partial, function)

    def bind(arguments_json: str, context: ToolContext) -> Callable[[], Any]:
        call: Callable[[], Any] = described.invoke(
            arguments_json, **dict.fromkeys(injected, context)
        )
        return call

    tool = ServerTool(name, described.spec.description, described.spec.input_schema_json)
    return ImportedFunction(tool, described.is_async, bind)
