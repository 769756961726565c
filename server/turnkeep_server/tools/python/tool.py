"""Calls an operator's Python function, and turns whatever it does into a result."""

import asyncio
import contextvars
import inspect
import traceback
from collections.abc import Awaitable, Callable
from concurrent.futures import Future
from typing import Any

import pydantic_core
import structlog

from turnkeep import v1
from turnkeep.context import ToolContext, ToolError
from turnkeep.json_form import json_text
from turnkeep_server.base.redaction import Redactor
from turnkeep_server.base.text import mended
from turnkeep_server.base.threads import DaemonThreads
from turnkeep_server.tools import results
from turnkeep_server.tools.python.importing import ImportedFunction
from turnkeep_server.tools.threads import THREADS_PER_TOOL, ToolLoop

_LOGGED_CHARACTERS = 32_000
_ARGUMENT_PROBLEMS = 10


class _BadArguments(Exception):
    pass


class PythonTool:
    def __init__(
        self, function: ImportedFunction, timeout: float, loop: ToolLoop, redact: Redactor
    ) -> None:
        self.tool = function.tool
        self._function = function
        self._timeout = timeout
        self._loop = loop
        self._redact = redact
        self._threads = DaemonThreads(f"tool {self.tool.name}", THREADS_PER_TOOL)
        self._stuck: set[Future[Any]] = set()  # Given up on, and still holding a thread.

    async def call(self, arguments_json: str, context: ToolContext) -> v1.ToolResult:
        if len(self._stuck) >= THREADS_PER_TOOL:
            return results.not_run("too many earlier calls of this tool are stuck")
        job: Future[Any]
        if self._function.is_async:
            job = self._submit_async(lambda: self._invoke(arguments_json, context), context)
        else:
            variables = contextvars.copy_context()
            job = self._threads.submit(variables.run, self._run, arguments_json, context)
        first = job
        try:
            async with asyncio.timeout(self._timeout):
                value = await asyncio.wrap_future(job)
                if inspect.isawaitable(value):  # An async function behind a plain decorator.
                    job = self._submit_async(lambda: value, context)
                    await asyncio.wrap_future(job)
            result: v1.ToolResult = job.result()
            return result
        except TimeoutError:
            if first.cancel():
                return results.not_run(f"the tool was busy for all of {self._timeout:g} s")
            return results.timed_out(self._timeout)
        finally:
            if not job.cancel() and not job.done():
                if self._function.is_async or job is not first:
                    self._loop.interrupt(job)
                else:
                    self._stuck.add(job)
                    job.add_done_callback(self._stuck.discard)

    def close(self) -> None:
        self._threads.shutdown()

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

    def _run(self, arguments_json: str, context: ToolContext) -> v1.ToolResult | Awaitable[Any]:
        try:
            value = self._invoke(arguments_json, context)
            return value if inspect.isawaitable(value) else self._returned(value, context)
        except BaseException as error:
            return self._raised(error, context)

    def _submit_async(
        self, begin: Callable[[], Awaitable[Any]], context: ToolContext
    ) -> Future[v1.ToolResult]:
        async def run() -> v1.ToolResult:
            try:
                return self._returned(await begin(), context)
            except asyncio.CancelledError:
                return results.unknown("it was cancelled")
            except BaseException as error:
                return self._raised(error, context)

        return self._loop.submit(run)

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
        if isinstance(error, _BadArguments):
            return results.not_run(self._redact(f"its arguments are not valid: {error}"))
        if isinstance(error, ToolError):
            return results.failed(self._redact(str(error)) or "The tool failed.")
        # The message may quote a query, a header or another customer's row.
        self._log("a tool raised", error, context)
        name = type(error).__name__
        return results.failed(f"The tool failed with {name}. The details are in the server's log.")

    def _log(self, event: str, error: BaseException, context: ToolContext) -> None:
        trace = self._redact("".join(traceback.format_exception(error)))
        if len(trace) > _LOGGED_CHARACTERS:
            trace = f"{trace[: _LOGGED_CHARACTERS // 2]}\n…\n{trace[-_LOGGED_CHARACTERS // 2 :]}"
        structlog.get_logger().warning(
            event,
            tool=self.tool.name,
            session_id=context.session_id,
            tool_call_id=context.call_id,
            exception=mended(trace),
        )
