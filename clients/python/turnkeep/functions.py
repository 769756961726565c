"""Typed Python functions as tools: a schema from the signature, and words from the docstring."""

import functools
import inspect
from collections.abc import Callable, Collection
from datetime import timedelta
from types import SimpleNamespace
from typing import TYPE_CHECKING, Annotated, Any, get_type_hints

from turnkeep import v1
from turnkeep.context import ToolContext, ToolError, WorkerContext
from turnkeep.json_form import json_text

if TYPE_CHECKING:
    import pydantic


class FunctionTool:
    """A function, sync or async, described for a model.

    The model never sees or sets the parameters in `exclude`, which whoever calls `invoke` supplies,
    nor those that a `functools.partial` has bound, nor a `ToolContext`. `queue`, `sticky`,
    `idempotent` and `sequential` are as in `v1.ToolSpec`: with a queue, a worker runs the calls.
    """

    def __init__(
        self,
        function: Callable[..., Any],
        *,
        name: str | None = None,
        description: str | None = None,
        timeout: timedelta | float | None = None,
        queue: str = "",
        sticky: bool = False,
        idempotent: bool = False,
        sequential: bool = False,
        background: bool = False,
        exclude: Collection[str] = (),
    ) -> None:
        import docstring_parser

        self.function = function
        hidden = set(exclude)
        while isinstance(function, functools.partial):
            hidden.update(function.keywords)
            function = function.func
        self.name: str = name or getattr(function, "__name__", type(function).__name__)
        if self.name == "<lambda>":
            raise TypeError("a lambda has no name: pass FunctionTool(function, name=...)")
        body = function if inspect.isroutine(function) else type(function).__call__
        if inspect.isasyncgenfunction(body):
            raise TypeError(f"{self.name}: an async tool must return its result, not yield it")
        self.is_async = inspect.iscoroutinefunction(body)

        self._signature = inspect.signature(self.function)
        namespace = getattr(inspect.unwrap(body), "__globals__", {})
        self._context_names = [
            parameter.name
            for parameter in self._signature.parameters.values()
            if parameter.name not in hidden and _is_context(parameter.annotation, namespace)
        ]
        hidden.update(self._context_names)
        shown = [
            parameter
            for parameter in self._signature.parameters.values()
            if parameter.name not in hidden
            and parameter.kind not in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD)
        ]
        self._names = [parameter.name for parameter in shown]
        docs = docstring_parser.parse(inspect.getdoc(function) or "")
        notes = {each.arg_name: each.description for each in docs.params}
        try:
            self._model = _arguments_model(shown, namespace)
            schema = _schema(self._model, notes)
        except (NameError, TypeError, RuntimeError) as error:
            cause = str(error).partition("\n")[0].partition(" Set `arbitrary")[0]
            raise TypeError(f"{self.name}: cannot describe its parameters: {cause}") from error
        self.spec = v1.ToolSpec(
            name=self.name,
            description=(docs.description or "").strip() if description is None else description,
            input_schema_json=schema,
            queue=queue,
            sticky=sticky,
            idempotent=idempotent,
            sequential=sequential,
            background=background,
        )
        if timeout is not None:
            length = timeout if isinstance(timeout, timedelta) else timedelta(seconds=timeout)
            self.spec.timeout.FromTimedelta(length)

    def call(self, arguments_json: str, context: ToolContext) -> Any:
        """`invoke`, with the context for each parameter that asks for it."""
        return self.invoke(arguments_json, **dict.fromkeys(self._context_names, context))

    def invoke(self, arguments_json: str, /, **injected: object) -> Any:
        """Checks the arguments and calls the function. An async one's coroutine is returned."""
        checked = self._model.model_validate_json(arguments_json or "{}")
        values = {name: getattr(checked, f"p{i}") for i, name in enumerate(self._names)} | injected
        positional = [
            values.pop(name)
            for name, parameter in self._signature.parameters.items()
            if parameter.kind is parameter.POSITIONAL_ONLY
        ]
        try:
            return self.function(*positional, **values)
        except StopIteration as error:  # An asyncio future cannot carry it, and would never end.
            raise RuntimeError("the function raised StopIteration") from error


def result_of(value: object) -> v1.ToolResult:
    """What a function returned, for the model: text or a `ToolResult` as is, the rest as JSON."""
    result = v1.ToolResult()
    if isinstance(value, v1.ToolResult):
        result.CopyFrom(value)
    elif isinstance(value, str):
        result.content = _encodable(value)
    elif value is not None:
        result.content = _encodable(json_text(value))
    return result


def error_result(error: BaseException) -> v1.ToolResult:
    """What a function raised, for the model: its type and message, with no traceback."""
    text = str(error) if isinstance(error, ToolError) else f"{type(error).__name__}: {error}"
    return v1.ToolResult(content=_encodable(text), is_error=True)


def _encodable(text: str) -> str:
    # A file name that is not UTF-8 has lone surrogates, which protobuf refuses.
    return text.encode(errors="backslashreplace").decode()


def _is_context(annotation: object, namespace: dict[str, Any]) -> bool:
    # The module may have imported the class for type checkers alone.
    names = {"ToolContext": ToolContext, "WorkerContext": WorkerContext} | namespace
    try:
        hint = get_type_hints(SimpleNamespace(__annotations__={"it": annotation}), names)["it"]
    except NameError:
        return False  # Describing the parameter reports it.
    return hint in (ToolContext, ToolContext | None, WorkerContext, WorkerContext | None)


def _arguments_model(
    parameters: list[inspect.Parameter], namespace: dict[str, Any]
) -> "type[pydantic.BaseModel]":
    import pydantic

    # Only these are resolved: an excluded parameter's type may exist for type checkers alone.
    written = {p.name: Any if p.annotation is p.empty else p.annotation for p in parameters}
    types = get_type_hints(SimpleNamespace(__annotations__=written), namespace, include_extras=True)
    # Aliases let a parameter have a name that pydantic reserves, such as `json` or `_id`.
    fields: dict[str, Any] = {
        f"p{i}": (
            Annotated[types[p.name], pydantic.Field(alias=p.name)],
            ... if p.default is p.empty else p.default,
        )
        for i, p in enumerate(parameters)
    }
    config = pydantic.ConfigDict(extra="forbid")
    return pydantic.create_model("arguments", __config__=config, **fields)


def _schema(model: "type[pydantic.BaseModel]", notes: dict[str, str | None]) -> str:
    import pydantic_core
    from pydantic.json_schema import GenerateJsonSchema

    class WithoutTitles(GenerateJsonSchema):  # They repeat the names, in tokens that cost money.
        def field_title_should_be_set(self, schema: object) -> bool:
            return False

    schema = model.model_json_schema(schema_generator=WithoutTitles)
    del schema["title"]
    for name, each in schema["properties"].items():
        if notes.get(name):
            each.setdefault("description", notes[name])
    return pydantic_core.to_json(schema).decode()
