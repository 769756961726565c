"""Reaches an MCP server over streamable HTTP."""

import asyncio
import contextlib
import copy
import functools
from collections.abc import AsyncIterator, Callable, Mapping
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any

import httpx2
from mcp.client.streamable_http import MCP_SESSION_ID, streamable_http_client

from turnkeep_server.base.errors import SetupError
from turnkeep_server.config.schema import McpConfig
from turnkeep_server.tools.mcp.wire import MESSAGE_BYTES, without_strays

NOTIFY_SECONDS = 5
_CONNECT_SECONDS = 10


@dataclass(slots=True)
class Delivery:
    """What HTTP said about one request. The `mcp` package's errors leave the status out."""

    was_accepted: bool = False
    status: int = 0  # Of the last response, unless that was a success.
    is_session_lost: bool = False


# The package posts each message with its sender's context variables.
delivery: ContextVar[Delivery] = ContextVar("delivery")


class HttpTransport:
    def __init__(self, name: str, config: McpConfig, environ: Mapping[str, str]) -> None:
        self._url = config.url or ""
        try:
            httpx2.URL(self._url)
        except httpx2.InvalidURL:
            raise SetupError(f"mcp.{name}.url: not a valid address") from None
        self._tls = functools.cache(httpx2.create_ssl_context)  # One for all users' connections.
        self._headers = {
            header.lower(): _checked(f"mcp.{name}.headers.{header}", value)
            for header, value in config.headers.items()
        }
        for header, variable in config.headers_env.items():
            key = f"mcp.{name}.headers_env.{header}"
            if not environ.get(variable, "").strip():
                raise SetupError(f"{key}: the variable {variable} is not set")
            self._headers[header.lower()] = _checked(key, environ[variable])

    def with_headers(self, headers: Mapping[str, str]) -> "HttpTransport":
        """Their names are in lower case. They win over the section's own."""
        twin = copy.copy(self)
        twin._headers = {**self._headers, **headers}
        return twin

    @contextlib.asynccontextmanager
    async def open(self, on_lost: Callable[[str], None]) -> AsyncIterator[Any]:
        """Never calls `on_lost`: over HTTP, only a request can tell."""
        async with (
            await asyncio.to_thread(self._client) as client,  # It loads certificates.
            streamable_http_client(
                self._url,
                http_client=client,
                max_sse_event_size=MESSAGE_BYTES,
                keep_open_on_network_error=True,  # One call's failure must not end the others.
            ) as streams,
        ):
            yield streams

    def _client(self) -> httpx2.AsyncClient:
        return httpx2.AsyncClient(
            headers={"accept-encoding": "identity"} | self._headers,  # See `_MendedBody`.
            verify=self._tls(),
            timeout=httpx2.Timeout(None, connect=_CONNECT_SECONDS),
            limits=httpx2.Limits(max_connections=None, max_keepalive_connections=20),
            event_hooks={"request": [_hurry_notification], "response": [_observe]},
        )


class _MendedBody(httpx2.AsyncByteStream):
    """A body with no half of a surrogate pair. It goes by lines, since no escape spans two."""

    def __init__(self, body: httpx2.AsyncByteStream, *, is_endless: bool) -> None:
        self._body = body
        self._is_endless = is_endless  # The package bounds each event, but not a plain body.

    async def __aiter__(self) -> AsyncIterator[bytes]:
        held, size = bytearray(), 0
        async for chunk in self._body:
            size = (len(held) if self._is_endless else size) + len(chunk)
            if size > MESSAGE_BYTES:
                raise httpx2.ReadError("the response is too large")
            if end := max(chunk.rfind(b"\n"), chunk.rfind(b"\r")) + 1:
                yield without_strays(bytes(held) + chunk[:end])
                held.clear()
            held += chunk[end:]
        yield without_strays(bytes(held))

    async def aclose(self) -> None:
        await self._body.aclose()


async def _hurry_notification(request: httpx2.Request) -> None:
    # The package sends nothing else until a notification, such as a cancel, has been answered.
    if request.method == "POST" and b'"notifications/' in request.read()[:48]:
        request.extensions["timeout"] = httpx2.Timeout(NOTIFY_SECONDS).as_dict()


async def _observe(response: httpx2.Response) -> None:
    if isinstance(response.stream, httpx2.AsyncByteStream):
        is_endless = response.headers.get("content-type", "").startswith("text/event-stream")
        if response.headers.get("content-encoding", "identity") == "identity":
            response.stream = _MendedBody(response.stream, is_endless=is_endless)
    if response.request.method == "POST" and (record := delivery.get(None)):
        record.was_accepted |= response.is_success
        record.status = 0 if response.is_success else response.status_code
        # The specification says 404; servers modelled on the reference ones say 400.
        had_session = MCP_SESSION_ID in response.request.headers
        record.is_session_lost = had_session and record.status in (400, 404)


def _checked(key: str, value: str) -> str:
    value = value.strip()  # A secret read from a file often ends with a line break.
    if not (value.isascii() and value.isprintable()):
        raise SetupError(f"{key}: a header must be printable ASCII, on one line")
    return value
