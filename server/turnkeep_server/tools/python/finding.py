"""Imports a function that the configuration names, and finds its context parameters."""

import functools
import inspect
import pkgutil
import sys
import traceback
from collections.abc import Callable
from importlib import invalidate_caches
from types import SimpleNamespace
from typing import Any, get_type_hints

from turnkeep.context import ToolContext
from turnkeep_server.base.errors import SetupError
from turnkeep_server.base.redaction import Redactor


def find_function(key: str, python: str, folder: str, redact: Redactor) -> Callable[..., Any]:
    """Runs the module's code, so it may block. `key` is the setting that names it."""
    if folder not in sys.path:
        # Last, so that a stray yaml.py there cannot replace a package that the server needs.
        sys.path.append(folder)
    invalidate_caches()
    try:
        function = pkgutil.resolve_name(python)
    except BaseException as error:
        problem = f"cannot import {python}: {_import_problem(error, python, folder)}"
        raise SetupError(redact(f"{key}: {problem}")) from None
    if not callable(function) or inspect.isclass(function):
        kind = type(function).__name__
        raise SetupError(f"{key}: must name a function, not a value of type {kind}")
    if inspect.isgeneratorfunction(function) or inspect.isasyncgenfunction(function):
        raise SetupError(f"{key}: the function must return its result, not yield it")
    found: Callable[..., Any] = function
    return found


def _import_problem(error: BaseException, python: str, folder: str) -> str:
    problem = f"{type(error).__name__}: {error}"
    frames = traceback.extract_tb(error.__traceback__)
    if modules := [frame for frame in frames if frame.name == "<module>"]:
        return f"{problem} ({modules[-1].filename}, line {modules[-1].lineno})"
    if isinstance(error, SyntaxError):
        return problem
    if found := sys.modules.get(python.partition(":")[0].partition(".")[0]):
        # Shows when an installed package has the name of the operator's module.
        return f"{problem} (found {found!r})"
    return f"{problem} (looked in the installed packages and {folder})"


def context_parameters(function: Callable[..., Any]) -> list[str]:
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
