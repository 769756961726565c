"""The connections to an MCP server with `headers_from`: one for each user and set of headers."""

import asyncio
import contextlib
import re
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping
from dataclasses import dataclass

from turnkeep.context import ToolContext
from turnkeep_server.base import limits
from turnkeep_server.base.errors import NoCredentials
from turnkeep_server.base.redaction import Redactor
from turnkeep_server.config.schema import McpConfig
from turnkeep_server.tools.mcp.http import HttpTransport
from turnkeep_server.tools.mcp.server import McpServer
from turnkeep_server.tools.source import Audience, ToolsUnavailable

# The owner; the user, or the session if it has none; and the headers.
_Key = tuple[str, str, str, frozenset[tuple[str, str]]]
_HEADER_NAME = re.compile(r"[A-Za-z0-9!#$%&'*+.^_`|~-]+")


@dataclass(slots=True)
class _Kept:
    server: McpServer
    uses: int = 0


class UserPool:
    """Those in use are bounded by the running turns, and the idle ones by count and by time."""

    def __init__(
        self,
        name: str,
        config: McpConfig,
        transport: HttpTransport,
        redact: Redactor,
        fetch: Callable[[ToolContext], Awaitable[object]],
    ) -> None:
        self._name = name
        self._config = config
        self._transport = transport
        self._redact = redact
        self._fetch = fetch
        self._kept: dict[_Key, _Kept] = {}
        self._idle: dict[_Key, asyncio.TimerHandle] = {}  # The longest idle first.
        self._finishing: dict[asyncio.Task[None], McpServer] = {}
        self._is_closed = False

    @contextlib.asynccontextmanager
    async def server_for(self, audience: Audience) -> AsyncIterator[McpServer]:
        """Raises `ToolsUnavailable`."""
        context, headers = audience.context, await self._headers(audience)
        if self._is_closed:
            raise ToolsUnavailable("this server is shutting down")
        session_id = "" if context.user_id else context.session_id
        key = (context.owner, context.user_id, session_id, frozenset(headers.items()))
        if timer := self._idle.pop(key, None):
            timer.cancel()
        kept = self._kept[key] = self._kept.get(key) or _Kept(self._new_server(headers))
        kept.uses += 1
        try:
            yield kept.server
        finally:
            kept.uses -= 1
            if not (kept.uses or self._is_closed):
                self._rest(key)

    async def close(self) -> None:
        self._is_closed = True
        for timer in self._idle.values():
            timer.cancel()
        servers = [*self._finishing.values(), *(each.server for each in self._kept.values())]
        await asyncio.gather(*(each.close() for each in servers), *self._finishing)

    async def _headers(self, audience: Audience) -> dict[str, str]:
        if self._name not in audience.headers:
            try:
                audience.headers[self._name] = _checked(await self._fetch(audience.context))
            except NoCredentials as problem:
                text = f"the MCP server {self._name} needs the user's credentials: {problem}"
                raise ToolsUnavailable(text) from None
        return audience.headers[self._name]

    def _new_server(self, headers: Mapping[str, str]) -> McpServer:
        # A server may quote a token without the word before it, such as `Bearer`.
        secrets = {part for value in headers.values() for part in (value, value.rpartition(" ")[2])}
        transport = self._transport.with_headers(headers)
        return McpServer(self._name, self._config, transport, self._redact, secrets)

    def _rest(self, key: _Key) -> None:
        wait = limits.IDLE_USER_CONNECTION_SECONDS
        self._idle[key] = asyncio.get_running_loop().call_later(wait, self._drop, key)
        if len(self._idle) > limits.IDLE_USER_CONNECTIONS:
            self._drop(next(iter(self._idle)))

    def _drop(self, key: _Key) -> None:
        self._idle.pop(key).cancel()
        server = self._kept.pop(key).server
        self._finishing[task := asyncio.create_task(server.finish())] = server
        task.add_done_callback(self._finishing.pop)


def _checked(given: object) -> dict[str, str]:
    if not isinstance(given, Mapping) or not all(
        isinstance(part, str) for pair in given.items() for part in pair
    ):
        raise NoCredentials("headers_from must return a dict of strings")
    headers = {name.lower(): value.strip() for name, value in given.items()}
    whole = "".join([*headers, *headers.values()])
    if not (whole.isascii() and whole.isprintable() and all(map(_HEADER_NAME.fullmatch, given))):
        raise NoCredentials("headers_from returned a character that is unfit for a header")
    if len(whole) > limits.CREDENTIAL_CHARACTERS:
        raise NoCredentials("headers_from returned headers that are too long")
    return headers
