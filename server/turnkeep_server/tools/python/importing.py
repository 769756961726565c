"""Finds the function that `[tools.NAME]` names, and describes it."""

import functools
import inspect
import pkgutil
import sys
import traceback
from collections.abc import Callable
from dataclasses import dataclass
from importlib import invalidate_caches
from types import SimpleNamespace
from typing import Any, get_type_hints

from turnkeep.context import ToolContext
from turnkeep.functions import FunctionTool
from turnkeep_server.base.errors import SetupError
from turnkeep_server.base.redaction import Redactor
from turnkeep_server.config.schema import ToolConfig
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
    if config.folder not in sys.path:
        # Last, so that a stray yaml.py there cannot replace a package that the server needs.
        sys.path.append(config.folder)
    invalidate_caches()
    try:
        function = pkgutil.resolve_name(config.python)
    except BaseException as error:
        problem = f"cannot import {config.python}: {_import_problem(error, config)}"
        raise SetupError(redact(f"{key}: {problem}")) from None
    try:
        return _described(name, function, config.description)
    except Exception as error:
        raise SetupError(redact(f"{key}: {str(error).removeprefix(f'{name}: ')}")) from None


def _import_problem(error: BaseException, config: ToolConfig) -> str:
    problem = f"{type(error).__name__}: {error}"
    frames = traceback.extract_tb(error.__traceback__)
    if modules := [frame for frame in frames if frame.name == "<module>"]:
        return f"{problem} ({modules[-1].filename}, line {modules[-1].lineno})"
    if isinstance(error, SyntaxError):
        return problem
    if found := sys.modules.get(config.python.partition(":")[0].partition(".")[0]):
        # Shows when an installed package has the name of the operator's module.
        return f"{problem} (found {found!r})"
    return f"{problem} (looked in the installed packages and {config.folder})"


def _described(name: str, function: Any, description: str | None) -> ImportedFunction:
    if not callable(function) or inspect.isclass(function):
        raise TypeError(f"must name a function, not a value of type {type(function).__name__}")
    if inspect.isgeneratorfunction(function) or inspect.isasyncgenfunction(function):
        raise TypeError("a tool must return its result, not yield it")
    injected = _context_parameters(function)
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


def _context_parameters(function: Callable[..., Any]) -> list[str]:
    parameters = inspect.signature(function).parameters.values()
    while isinstance(function, functools.partial):
        function = function.func
    body = function if inspect.isroutine(function) else type(function).__call__
    # The module may have imported the class for type checkers alone.
    namespace = {"ToolContext": ToolContext} | getattr(inspect.unwrap(body), "__globals__", {})

    def is_context(annotation: object) -> bool:
        try:
            hints = get_type_hints(SimpleNamespace(__annotations__={"it": annotation}), namespace)
        except NameError:
            return False  # Describing the parameter reports it.
        return hints["it"] in (ToolContext, ToolContext | None)

    return [parameter.name for parameter in parameters if is_context(parameter.annotation)]
