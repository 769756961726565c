"""One `[mcp.NAME]`: its tools and calls, over whichever connection is alive."""

import asyncio
import contextlib
import json
import math
import time
from collections.abc import Collection, Mapping
from typing import Any, cast

import structlog
from mcp import MCPError, types
from mcp.shared.exceptions import ConnectionClosedError

from turnkeep import v1
from turnkeep.context import ToolContext
from turnkeep_server.base.errors import quoted
from turnkeep_server.base.redaction import Redactor
from turnkeep_server.config.schema import McpConfig
from turnkeep_server.core.log import traces
from turnkeep_server.telemetry.current import current_span
from turnkeep_server.tools import results
from turnkeep_server.tools.mcp.connection import McpConnection, explain, never_connected
from turnkeep_server.tools.mcp.http import Delivery, HttpTransport, delivery
from turnkeep_server.tools.mcp.listing import ToolList
from turnkeep_server.tools.mcp.results import converted
from turnkeep_server.tools.mcp.rules import Faults, faults_in_rules
from turnkeep_server.tools.mcp.stdio import StdioTransport
from turnkeep_server.tools.mcp.wire import without_strays
from turnkeep_server.tools.source import ServerTool, ToolsUnavailable

IDEMPOTENCY_KEY = "dev.turnkeep/idempotency-key"
OWNER, USER, SESSION = "dev.turnkeep/owner", "dev.turnkeep/user-id", "dev.turnkeep/session-id"
WAIT_SECONDS = 20  # For a connection. The attempt goes on after its callers have left.
_SECONDS_BETWEEN_ATTEMPTS = 0.5


class McpServer:
    def __init__(
        self,
        name: str,
        config: McpConfig,
        transport: HttpTransport | StdioTransport,
        redact: Redactor,
        credentials: Collection[str] = (),
    ) -> None:
        """`credentials` are a user's own, which are hidden even in a good result."""
        self._name = name
        self._config = config
        self._timeout = config.timeout
        self._transport = transport
        self._redact = redact.plus(credentials)
        self._redact_content = Redactor(credentials)
        self._current: McpConnection | None = None
        self._open: set[McpConnection] = set()  # Retired ones stay until their calls end.
        self._next_attempt = -math.inf
        self._is_closed = False
        self._listed = ToolList()
        self._faults = Faults()

    @property
    def instructions(self) -> str:
        """What the server says about the use of its tools. Ask for those first."""
        return self._current.instructions if self._current else ""

    def start(self) -> McpConnection | None:
        """Begins to connect, unless it is connected, connecting or closed."""
        if not self._is_closed and (self._current is None or self._current.problem):
            delay = max(0, self._next_attempt - time.monotonic())
            self._next_attempt = time.monotonic() + delay + _SECONDS_BETWEEN_ATTEMPTS
            connection = McpConnection(
                self._name, self._transport, self._redact, delay, self._use_list
            )
            connection.task.add_done_callback(lambda _: self._open.discard(connection))
            self._open.add(connection)
            self._current = connection
        return self._current

    async def tools(self, *, force: bool = False) -> Mapping[str, ServerTool]:
        """By the server's own names. Raises `ToolsUnavailable`."""
        connection = await self._connection()
        await connection.refresh(force=force)
        if connection.problem:  # It may only have restarted.
            await self._connection()
        self._check_rules()
        return self._listed.tools

    async def check(self) -> str:
        """All that is amiss, for the operator."""
        try:
            await self.tools(force=True)
        except ToolsUnavailable as error:
            return f"{error} ({error.detail})" if error.detail else str(error)
        return "; ".join(self._warnings())

    async def call(self, tool: str, arguments_json: str, context: ToolContext) -> v1.ToolResult:
        try:
            arguments = json.loads(without_strays(arguments_json.encode()) or "{}")
            json.dumps(arguments, allow_nan=False)  # 1e999 would be sent as null.
        except (ValueError, RecursionError):
            arguments = None
        if not isinstance(arguments, dict):
            return results.not_run("its arguments are not a JSON object that can be sent")
        # A second try is made only for a call that the server surely did not take.
        for _ in range(2):
            try:
                connection = await self._connection()
                self._check_rules()
            except ToolsUnavailable as error:
                return results.not_run(str(error))
            result = await self._send(connection, tool, arguments, context)
            if result.outcome != v1.TOOL_OUTCOME_NOT_RUN or not connection.problem:
                break
        return result

    async def close(self) -> None:
        self._is_closed = True
        for connection in self._open:
            connection.close()
        if self._open:
            await asyncio.wait([connection.task for connection in self._open])

    async def finish(self) -> None:
        """Like `close`, but it first tells the server that the session is over."""
        self._is_closed = True
        for connection in self._open:
            connection.finish()
        if self._open:
            await asyncio.wait([connection.task for connection in self._open])

    def _use_list(self, listed: ToolList) -> None:
        before = {self._faults.unsafe, *self._warnings()}
        self._listed = listed
        self._faults = faults_in_rules(self._name, self._config, [*listed.tools, *listed.left_out])
        log = structlog.get_logger()
        if self._faults.unsafe and self._faults.unsafe not in before:
            log.warning("an MCP server is not used", server=self._name, problem=self._faults.unsafe)
        for problem in self._warnings():
            if problem not in before:
                log.warning("an MCP server has a fault", server=self._name, problem=problem)

    def _warnings(self) -> list[str]:
        """What is amiss, though the server's other tools can be used."""
        found = [
            self._redact(f"the tool {quoted(name)} is left out: {why}")
            for name, why in self._listed.left_out.items()
        ]
        return [*found, self._faults.harmless] if self._faults.harmless else found

    def _check_rules(self) -> None:
        if problem := self._faults.unsafe:
            raise ToolsUnavailable(f"the MCP server {self._name} is not used, because {problem}")

    async def _connection(self) -> McpConnection:
        connection = self.start()
        if connection is None:
            raise ToolsUnavailable("this server is shutting down")
        if not connection.settled.is_set():
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(WAIT_SECONDS):
                    await connection.settled.wait()
        if connection.problem or not connection.settled.is_set():
            problem = connection.problem or f"it did not answer within {WAIT_SECONDS} s"
            message = f"the MCP server {self._name} is unavailable: {problem}"
            raise ToolsUnavailable(message, connection.detail)
        return connection

    async def _send(
        self, connection: McpConnection, tool: str, arguments: dict[str, Any], context: ToolContext
    ) -> v1.ToolResult:
        about = {
            IDEMPOTENCY_KEY: context.call_id,
            OWNER: context.owner,
            USER: context.user_id,
            SESSION: context.session_id,
        }
        known = {key: value for key, value in about.items() if value}
        meta = cast(types.RequestParamsMeta, known | traces.headers(current_span.get()))
        record = Delivery()
        token = delivery.set(record)
        try:
            with connection.in_use() as client:
                async with asyncio.timeout(self._timeout):
                    answer = await client.call_tool(tool, arguments, meta=meta)
        except TimeoutError:
            connection.relist()  # Replaces the connection if the server answers nothing at all.
            return results.timed_out(self._timeout)
        except Exception as error:
            return self._failure(connection, error, record)
        finally:
            delivery.reset(token)
        result = converted(answer, self._redact)
        result.content = self._redact_content.text(result.content)
        for file in result.attachments:
            file.name = self._redact_content.text(file.name)
        return result

    def _failure(
        self, connection: McpConnection, error: Exception, record: Delivery
    ) -> v1.ToolResult:
        problem, detail = explain(error, record, self._redact)
        is_gone = never_connected(error) or record.is_session_lost
        is_cut = isinstance(error, ConnectionClosedError)
        if is_gone or is_cut:
            connection.retire(problem, detail)
        elif detail:
            structlog.get_logger().warning("an MCP call failed", server=self._name, detail=detail)
        # A 400 within no session is how newer servers report an error from the tool itself.
        is_turned_away = 300 <= record.status < 500 and record.status != 400
        if not record.was_accepted and (is_gone or is_turned_away):
            return results.not_run(f"the MCP server {self._name} did not take it: {problem}")
        if is_cut:
            return results.unknown(
                f"the connection to the MCP server {self._name} was lost: {connection.problem}"
            )
        if isinstance(error, MCPError) and error.code != types.PARSE_ERROR and record.status < 500:
            return results.failed(self._redact(f"MCP error {error.code}: {error.message}"))
        return results.unknown(f"the MCP server {self._name} gave no result: {problem}")
