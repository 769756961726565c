"""Calls an operator's Python function, and turns whatever it does into a result."""

import asyncio
import traceback
from functools import partial
from typing import Any

import pydantic_core
import structlog

from turnkeep import v1
from turnkeep.context import ToolContext, ToolError
from turnkeep.json_form import json_text
from turnkeep_server.base.redaction import Redactor
from turnkeep_server.tools import results
from turnkeep_server.tools.python.importing import ImportedFunction
from turnkeep_server.tools.python.running import Busy, FunctionRunner, Stuck, fit_for_log
from turnkeep_server.tools.threads import ToolLoop

_ARGUMENT_PROBLEMS = 10


class _BadArguments(Exception):
    pass


class PythonTool:
    def __init__(
        self, function: ImportedFunction, timeout: float, loop: ToolLoop, redact: Redactor
    ) -> None:
        self.tool = function.tool
        self._function = function
        self._redact = redact
        self._runner = FunctionRunner(f"tool {self.tool.name}", function.is_async, timeout, loop)

    async def call(self, arguments_json: str, context: ToolContext) -> v1.ToolResult:
        try:
            return await self._runner.run(
                partial(self._invoke, arguments_json, context),
                partial(self._returned, context=context),
                partial(self._raised, context=context),
            )
        except Stuck:
            return results.not_run("too many earlier calls of this tool are stuck")
        except Busy:
            return results.not_run(f"the tool was busy for all of {self._runner.timeout:g} s")
        except TimeoutError:
            return results.timed_out(self._runner.timeout)

    def close(self) -> None:
        self._runner.close()

    def _invoke(self, arguments_json: str, context: ToolContext) -> Any:
        try:
            call = self._function.bind(arguments_json, context)
        except pydantic_core.ValidationError as error:
            problems = [
                f"{'.'.join(map(str, each['loc'])) or 'arguments'}: {each['msg']}"
                for each in error.errors()[:_ARGUMENT_PROBLEMS]
            ]
            raise _BadArguments("; ".join(problems)) from None
        return call()

    def _returned(self, value: object, context: ToolContext) -> v1.ToolResult:
        if isinstance(value, v1.ToolResult):
            if value.is_error:
                return results.failed(self._redact(value.content))
            return results.returned(value.content, value.attachments)
        if value is None or isinstance(value, str):
            return results.returned(value or "")
        try:
            return results.returned(json_text(value))
        except Exception as error:
            self._log("a tool's result is not serialisable", error, context)
            return results.failed("The tool ran, but its result cannot be written as JSON.")

    def _raised(self, error: BaseException, context: ToolContext) -> v1.ToolResult:
        if isinstance(error, asyncio.CancelledError):
            return results.unknown("it was cancelled")
        if isinstance(error, _BadArguments):
            return results.not_run(self._redact(f"its arguments are not valid: {error}"))
        if isinstance(error, ToolError):
            return results.failed(self._redact(str(error)) or "The tool failed.")
        # The message may quote a query, a header or another customer's row.
        self._log("a tool raised", error, context)
        name = type(error).__name__
        return results.failed(f"The tool failed with {name}. The details are in the server's log.")

    def _log(self, event: str, error: BaseException, context: ToolContext) -> None:
        structlog.get_logger().warning(
            event,
            tool=self.tool.name,
            session_id=context.session_id,
            tool_call_id=context.call_id,
            exception=fit_for_log("".join(traceback.format_exception(error)), self._redact),
        )
