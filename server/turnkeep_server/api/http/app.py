"""The ASGI app: sends each request to its protocol."""

import asyncio
import importlib
from collections.abc import Awaitable, Callable, Sequence

import structlog

from turnkeep_server.api.access.guard import Guard
from turnkeep_server.api.http import connect
from turnkeep_server.api.http.browsers import Browsers
from turnkeep_server.api.http.console import routes as console
from turnkeep_server.api.http.exchange import Exchange, Receive, Scope, Send
from turnkeep_server.api.http.gateway import Gateway
from turnkeep_server.api.invoke import Invoker
from turnkeep_server.api.methods import Method
from turnkeep_server.base.errors import forget_frames
from turnkeep_server.base.threads import in_thread
from turnkeep_server.config.schema import Config

log = structlog.get_logger()

Serve = Callable[[Exchange, Gateway], Awaitable[None]]

# By a path's first part, the module whose `serve` answers it. Each is imported on its first use.
_PROTOCOLS = {
    "a2a": "a2a.routes",
    "mcp": "mcp.routes",
    "ag-ui": "ag_ui",
    "ai-sdk": "ai_sdk",
    "v1": "openai.routes",
}


class App:
    def __init__(
        self,
        config: Config,
        methods: Sequence[Method],
        invoker: Invoker,
        guard: Guard,
        is_ready: Callable[[], bool],
    ) -> None:
        self._browsers = Browsers(config)
        self._by_path = {f"/{method.service}/{method.name}": method for method in methods}
        self._by_name = {method.name: method for method in methods}
        self._invoker = invoker
        self._guard = guard
        self._is_ready = is_ready
        self._trace_url = config.telemetry.trace_url
        self._loaded: dict[str, Serve] = {}

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        connection = scope["state"]["connection"]
        if connection.transport.is_closing():
            connection.cycle.disconnected = True
            return
        connection.answering = asyncio.current_task()
        exchange = Exchange(scope, receive, send)
        try:
            await self._answer(exchange)
        except asyncio.CancelledError as gone:  # There is nobody to tell.
            forget_frames(gone)
        except Exception as error:
            log.exception("an HTTP request failed")
            forget_frames(error)
            if exchange.has_started:
                connection.transport.abort()  # So that a cut stream does not pass for a whole one.
                connection.cycle.disconnected = True
            else:
                await exchange.respond_text(500, "A fault in the server; its log has the details.")

    async def _answer(self, exchange: Exchange) -> None:
        is_listed = self._browsers.allow(exchange)
        first_part = exchange.path[1:].partition("/")[0]
        if objection := self._browsers.objection(exchange, is_listed):
            await exchange.respond_text(*objection)
        elif exchange.method == "OPTIONS" and is_listed:
            await exchange.respond(200, b"", "text/plain", Browsers.preflight_headers(exchange))
        elif method := self._by_path.get(exchange.path):
            await connect.serve(exchange, method, self._invoker)
        elif first_part == "healthz":
            await exchange.respond_text(*(200, "ready") if self._is_ready() else (503, "not ready"))
        elif first_part in ("", "console"):
            await console.serve(exchange, self._guard, self._trace_url)
        elif first_part in _PROTOCOLS:
            serve = await self._protocol(first_part)
            with Gateway(
                exchange, first_part, self._by_name, self._invoker, self._guard
            ) as gateway:
                await serve(exchange, gateway)
        else:
            await exchange.respond_text(404, "This turnkeep server has nothing at that path.")

    async def _protocol(self, name: str) -> Serve:
        if name not in self._loaded:
            module = await in_thread(importlib.import_module, f"{__package__}.{_PROTOCOLS[name]}")
            self._loaded[name] = module.serve
        return self._loaded[name]
