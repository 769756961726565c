"""One connection to an MCP server, opened and closed by a task of its own, and never reopened."""

import asyncio
import contextlib
import contextvars
import math
import time
from collections.abc import Callable, Iterator

import anyio
import httpx2
import structlog
from mcp import Client, MCPError, types
from mcp.client.subscriptions import ListenNotSupportedError
from mcp.shared.exceptions import ConnectionClosedError
from pydantic import ValidationError

from turnkeep_server.base.redaction import Redactor, without_paths_and_hosts
from turnkeep_server.base.text import mended
from turnkeep_server.tools.mcp.http import Delivery, HttpTransport, delivery
from turnkeep_server.tools.mcp.listing import ToolList, ToolLister
from turnkeep_server.tools.mcp.stdio import StdioTransport

OPEN_SECONDS = 120  # A command such as npx may first download the server.
LIST_SECONDS = 10
LIST_AGE_SECONDS = 30  # Some servers never announce a change.
TOOLS_PER_SERVER = 10_000
INSTRUCTIONS_CHARACTERS = 16_000
_PROBLEM_CHARACTERS = 500
_RELISTEN_SECONDS = 5
_CLOSE_SECONDS = 5


class McpConnection:
    def __init__(
        self,
        name: str,
        transport: StdioTransport | HttpTransport,
        redact: Redactor,
        delay: float,
        on_listed: Callable[[ToolList], None],
    ) -> None:
        self.settled = asyncio.Event()  # It has opened, or never will.
        self.problem = ""  # Once set, it takes no new calls.
        self.detail = ""  # What the server itself said of the problem, for the operator.
        self.instructions = ""
        self._name = name
        self._transport = transport
        self._redact = redact
        self._on_listed = on_listed
        self._lister = ToolLister(name, TOOLS_PER_SERVER)
        self._client: Client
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

    def retire(self, problem: str, detail: str = "") -> None:
        """Closes it once the calls in flight have ended."""
        if not self.problem:
            self.problem = mended(self._redact(problem))[:_PROBLEM_CHARACTERS]
            self.detail = mended(detail)[:_PROBLEM_CHARACTERS]
            structlog.get_logger().warning(
                "an MCP server is unavailable",
                server=self._name,
                problem=self.problem,
                detail=self.detail,
            )
        self.settled.set()
        if not self._calls:
            self._drained.set()

    def finish(self) -> None:
        """Closes one that has no calls in flight, and nothing wrong with it."""
        self.problem = self.problem or "it was idle"
        self._drained.set()

    def close(self) -> None:
        self.problem = self.problem or "this server is shutting down"
        self._scope.cancel()

    async def refresh(self, *, force: bool = False) -> None:
        """Waits for a list with the announced changes in it. An old one is renewed meanwhile."""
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
                async with contextlib.AsyncExitStack() as stack:
                    await self._connect(stack)
                    listeners = await stack.enter_async_context(anyio.create_task_group())
                    await self._list()
                    self._scope.deadline = math.inf
                    listeners.start_soon(self._listen)
                    self.settled.set()
                    await self._drained.wait()
                    self._scope.deadline = anyio.current_time() + _CLOSE_SECONDS
                    listeners.cancel_scope.cancel()
        except Exception as error:
            self.retire(*explain(error, record, self._redact))
        finally:
            self.retire(f"it did not answer within {OPEN_SECONDS} s")
            if self._listing:
                self._listing.cancel()

    async def _connect(self, stack: contextlib.AsyncExitStack) -> None:
        """Opens with `server/discover` over HTTP, but with `initialize` for a command.

        A process built on an older SDK dies, or hangs, on a method that it does not know. So it is
        probed only if it refuses `initialize`, as one that has only the newest protocol does.
        """
        if isinstance(self._transport, StdioTransport):
            try:
                await self._open(stack, "legacy")
                return
            except Exception as error:
                cause = _first(error)
                if not isinstance(cause, MCPError) or isinstance(cause, ConnectionClosedError):
                    raise
        await self._open(stack, "auto")

    async def _open(self, stack: contextlib.AsyncExitStack, mode: str) -> None:
        client = Client(
            self._transport.open(self.retire),
            mode=mode,
            message_handler=self._on_message,
            middleware=[self._lister.mend],
            cache=None,
            # That would run the server's own patterns on our loop, and void a call that has run.
            validate_tool_results=False,
        )
        self._client = await stack.enter_async_context(client)
        self.instructions = mended(self._redact(client.instructions or "")).strip()
        if len(self.instructions) > INSTRUCTIONS_CHARACTERS:
            self.instructions = f"{self.instructions[:INSTRUCTIONS_CHARACTERS]}… [cut]"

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
            self.retire(*explain(error, record, self._redact))

    async def _list(self) -> None:
        changes = self._changes
        listed = await self._lister.read(self._client)
        if not self.problem:  # Otherwise a newer connection may have listed them since.
            self._on_listed(listed)
        self._listed_changes, self._listed_at = changes, time.monotonic()


def explain(error: BaseException, record: Delivery, redact: Redactor) -> tuple[str, str]:
    """Why a request failed: for callers, with no address, header or path, and then the rest."""
    error = _first(error)
    said = redact(error.message) if isinstance(error, MCPError) else ""
    shown = without_paths_and_hosts(said)
    return _cause(error, record, shown), "" if shown == said else said


def _first(error: BaseException) -> BaseException:
    return _first(error.exceptions[0]) if isinstance(error, BaseExceptionGroup) else error


def _cause(error: BaseException, record: Delivery, message: str) -> str:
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
        return f"the request failed with the message: {message}"
    return str(error) if type(error) is ConnectionError else f"{type(error).__name__} was raised"


def never_connected(error: BaseException) -> bool:
    return isinstance(error.__cause__, httpx2.ConnectError | httpx2.ConnectTimeout)
