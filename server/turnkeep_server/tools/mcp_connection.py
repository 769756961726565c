"""One connection to an MCP server, opened and closed by a task of its own, and never reopened."""

import asyncio
import contextlib
import contextvars
import json
import math
import time
from collections.abc import Iterator

import anyio
import httpx2
import structlog
from mcp import Client, MCPError, types
from mcp.client.subscriptions import ListenNotSupportedError
from pydantic import ValidationError

from turnkeep_server.core.text import mended
from turnkeep_server.tools.mcp_http import Delivery, HttpTransport, delivery
from turnkeep_server.tools.mcp_stdio import StdioTransport
from turnkeep_server.tools.redaction import Redactor
from turnkeep_server.tools.source import ServerTool

OPEN_SECONDS = 120  # A command such as npx may first download the server.
LIST_SECONDS = 10
LIST_AGE_SECONDS = 30  # Some servers never announce a change.
TOOLS_PER_SERVER = 10_000
_PAGES = 1000
_PROBLEM_CHARACTERS = 500
_RELISTEN_SECONDS = 5
_CLOSE_SECONDS = 5


class McpConnection:
    def __init__(
        self, name: str, transport: StdioTransport | HttpTransport, redact: Redactor, delay: float
    ) -> None:
        self.settled = asyncio.Event()  # It has opened, or never will.
        self.problem = ""  # Once set, it takes no new calls.
        self.tools: dict[str, ServerTool] = {}  # By the server's own names.
        self._name = name
        self._redact = redact
        self._client = Client(
            transport.open(self.retire),
            message_handler=self._on_message,
            cache=None,
            # That would run the server's own patterns on our loop, and void a call that has run.
            validate_tool_results=False,
        )
        self._calls = 0
        self._drained = asyncio.Event()
        self._changes = 0  # How many the server has announced.
        self._listed_changes = 0
        self._listed_at = 0.0
        self._listing: asyncio.Task[None] | None = None
        self._scope = anyio.CancelScope()
        # It outlives the turn that happened to need it, and is no part of that turn's trace.
        self.task = asyncio.create_task(self._own(delay), context=contextvars.Context())

    @contextlib.contextmanager
    def in_use(self) -> Iterator[Client]:
        self._calls += 1
        try:
            yield self._client
        finally:
            self._calls -= 1
            if self.problem and not self._calls:
                self._drained.set()

    def retire(self, problem: str) -> None:
        """Closes it once the calls in flight have ended."""
        if not self.problem:
            self.problem = mended(self._redact(problem))[:_PROBLEM_CHARACTERS]
            structlog.get_logger().warning(
                "an MCP server is unavailable", server=self._name, problem=self.problem
            )
        self.settled.set()
        if not self._calls:
            self._drained.set()

    def close(self) -> None:
        self.problem = self.problem or "this server is shutting down"
        self._scope.cancel()

    async def refresh(self, *, force: bool = False) -> None:
        """Waits for `tools` to reflect the announced changes. An old list is renewed meanwhile."""
        self._changes += force
        wanted = self._changes
        for _ in range(2):  # A listing under way may have begun before the change.
            if self._listed_changes < wanted and not self.problem:
                await asyncio.wait([self.relist()])
        if time.monotonic() - self._listed_at > LIST_AGE_SECONDS and not self.problem:
            self.relist()

    def relist(self) -> asyncio.Task[None]:
        if self._listing is None or self._listing.done():
            self._listing = asyncio.create_task(self._relist(), context=contextvars.Context())
        return self._listing

    async def _own(self, delay: float) -> None:
        record = Delivery()
        delivery.set(record)
        self._scope.deadline = anyio.current_time() + delay + OPEN_SECONDS
        try:
            with self._scope:
                await asyncio.sleep(delay)
                async with self._client, anyio.create_task_group() as listeners:
                    await self._list()
                    self._scope.deadline = math.inf
                    listeners.start_soon(self._listen)
                    self.settled.set()
                    await self._drained.wait()
                    self._scope.deadline = anyio.current_time() + _CLOSE_SECONDS
                    listeners.cancel_scope.cancel()
        except Exception as error:
            self.retire(explain(error, record))
        finally:
            self.retire(f"it did not answer within {OPEN_SECONDS} s")
            if self._listing:
                self._listing.cancel()

    async def _on_message(self, message: object) -> None:
        self._changes += isinstance(message, types.ToolListChangedNotification)

    async def _listen(self) -> None:
        """From protocol 2026-07-28 on, a server announces changes only to those who ask."""
        capability = self._client.server_capabilities.tools
        while capability and capability.list_changed:
            try:
                async with self._client.listen(tools_list_changed=True) as changes:
                    self._changes += 1  # One may have been missed until now.
                    async for _ in changes:
                        self._changes += 1
            except ListenNotSupportedError:
                return
            except Exception:  # If the server has gone, listing its tools will say so.
                self._listed_at = -math.inf
            await asyncio.sleep(_RELISTEN_SECONDS)

    async def _relist(self) -> None:
        record = Delivery()
        delivery.set(record)
        changes = self._changes
        try:
            async with asyncio.timeout(LIST_SECONDS):
                await self._list()
        except TimeoutError:
            if self._calls:  # A server that does one thing at a time is only busy.
                self._listed_changes = changes
            else:
                self.retire(f"it did not answer within {LIST_SECONDS} s")
        except Exception as error:
            self.retire(explain(error, record))

    async def _list(self) -> None:
        changes, cursor = self._changes, None
        tools: dict[str, ServerTool] = {}
        for _ in range(_PAGES):
            page = await self._client.list_tools(cursor=cursor)
            for tool in page.tools:
                schema = json.dumps(tool.input_schema, ensure_ascii=False, separators=(",", ":"))
                description = tool.description or tool.title or ""
                tools[tool.name] = ServerTool(f"{self._name}.{tool.name}", description, schema)
            if len(tools) > TOOLS_PER_SERVER:
                break
            if not (cursor := page.next_cursor):
                self.tools, self._listed_changes, self._listed_at = tools, changes, time.monotonic()
                return
        raise ConnectionError(f"its list runs past {TOOLS_PER_SERVER:,} tools or {_PAGES:,} pages")


def explain(error: BaseException, record: Delivery) -> str:
    """Why a request failed, for callers to read: with no address, header or path."""
    while isinstance(error, BaseExceptionGroup):
        error = error.exceptions[0]
    if record.status:
        advice = ": check its headers" if record.status in (401, 403) else ""
        return f"it answered HTTP {record.status}{advice}"
    if never_connected(error):
        is_tls = "SSL" in str(error.__cause__) or "certificate" in str(error.__cause__)
        return "the TLS handshake with it failed" if is_tls else "cannot connect to it"
    if isinstance(error, ValidationError) or (
        isinstance(error, MCPError) and error.code == types.PARSE_ERROR
    ):
        return "its answer is not valid MCP"
    if isinstance(error, MCPError):
        return f"the request failed with the message: {error.message}"
    return str(error) if type(error) is ConnectionError else f"{type(error).__name__} was raised"


def never_connected(error: BaseException) -> bool:
    return isinstance(error.__cause__, httpx2.ConnectError | httpx2.ConnectTimeout)
