"""The one place where the parts are wired together."""

import asyncio
from collections.abc import AsyncIterator, Mapping
from contextlib import AsyncExitStack, asynccontextmanager
from dataclasses import dataclass

import grpc
import structlog

from turnkeep import v1
from turnkeep_server.api.access.guard import Guard
from turnkeep_server.api.access.tokens import Tokens
from turnkeep_server.api.checks.configs import check_named_agent
from turnkeep_server.api.grpc.listening import check_address
from turnkeep_server.api.grpc.server import ApiServer
from turnkeep_server.backends.catalog import Backends
from turnkeep_server.base import limits
from turnkeep_server.base.errors import Refusal, SetupError
from turnkeep_server.config.agents import agents_from, needs_default_model
from turnkeep_server.config.schema import Config
from turnkeep_server.models.catalog import Models
from turnkeep_server.runners.config_checks import ConfigChecker
from turnkeep_server.runners.toolsets import Toolsets
from turnkeep_server.sessions.manager import SessionManager
from turnkeep_server.store.opening import open_store
from turnkeep_server.telemetry.settings import destinations
from turnkeep_server.telemetry.signals import start_telemetry
from turnkeep_server.tools.toolbox import Toolbox

log = structlog.get_logger()

# A replica that is draining says that it is not ready for this long before it closes its port.
NOT_READY_SECONDS = 1.0
# For the last responses to reach their clients.
FAREWELL_SECONDS = 1.0
# An agent that fails its check for one of these may work later, and others work now.
_MAY_MEND = (
    v1.ERROR_REASON_TOOLS_UNAVAILABLE,
    v1.ERROR_REASON_BACKEND_UNAVAILABLE,
    v1.ERROR_REASON_BACKEND_AUTHENTICATION,
    v1.ERROR_REASON_WORKSPACE_UNAVAILABLE,
)


@dataclass(frozen=True)
class Server:
    address: str
    manager: SessionManager
    health_address: str | None


@asynccontextmanager
async def serving(config: Config, environ: Mapping[str, str]) -> AsyncIterator[Server]:
    """Raises `SetupError` if it cannot start. Leaving drains it; cancelling that stops it now."""
    settings = config.server
    _check_addresses(config)
    credentials = _tls_credentials(config)
    tokens = None if config.auth is None else Tokens(config.auth, environ)
    send_to = destinations(environ, config.telemetry.metrics_listen)
    async with AsyncExitStack() as stack:
        if tokens is not None:
            stack.push_async_callback(tokens.close)
            await tokens.start()
        models = Models(config, environ)
        stack.push_async_callback(models.close)
        agents = agents_from(config, models.default)
        if needs_default_model(config):
            await models.start()
        toolbox = Toolbox(config, environ)
        stack.push_async_callback(toolbox.close)
        await toolbox.start()
        backends = Backends(config, environ)
        stack.push_async_callback(backends.close)
        checker = ConfigChecker(agents, models, Toolsets(agents, toolbox, config.mcp), backends)
        await _check_agents(checker)

        store = await open_store(config.store.url, lease_seconds=settings.lease_seconds)
        stack.push_async_callback(store.close)
        named = [models.default, *(agent.config.model for agent in agents.named.values())]
        telemetry = start_telemetry(
            send_to, store.replica, named, capture_content=config.telemetry.capture_content
        )
        if telemetry is not None:
            stack.push_async_callback(telemetry.close)
        manager = SessionManager(store, checker, toolbox, config, telemetry)
        stack.push_async_callback(manager.close)
        api = ApiServer(manager, Guard(config, tokens, manager.engine))
        health_address = None
        if settings.health_listen is not None:
            health_address = await stack.enter_async_context(
                api.health_apart(settings.health_listen)
            )
        stack.push_async_callback(api.stop, FAREWELL_SECONDS)
        stack.push_async_callback(manager.hand_back)
        address = await api.start(settings.listen, credentials)
        manager.start(api.set_ready)
        yield Server(address, manager, health_address)
        if settings.drain is not None:
            await _drain(manager, api, settings.drain)
        else:
            await _drain(manager, api, limits.DRAIN_SECONDS)
            timeouts = [tool.timeout for tool in config.tools.values()]
            timeouts += [server.timeout for server in config.mcp.values()]
            await manager.finish_tools(max(timeouts, default=0))


def _check_addresses(config: Config) -> None:
    settings = config.server
    is_open = config.auth is None and not settings.allow_unauthenticated
    check_address(settings.listen, loopback_only=is_open)
    if settings.health_listen is not None:
        check_address(settings.health_listen, loopback_only=False, setting="server.health_listen")


def _tls_credentials(config: Config) -> grpc.ServerCredentials | None:
    if config.server.tls is None:
        return None
    from turnkeep_server.api.access import tls

    return tls.server_credentials(config.server.tls)


async def _check_agents(checker: ConfigChecker) -> None:
    """Side by side, since each may wait for an MCP server or a CLI."""

    async def check(name: str) -> None:
        try:
            await check_named_agent(name, checker)
        except Refusal as refusal:
            key = f"agents.{name}{refusal.field.removeprefix('config')}"
            if refusal.reason not in _MAY_MEND:
                raise SetupError(f"{key}: {refusal.whole_problem}") from None
            log.warning("an agent cannot run yet", agent=name, why=refusal.whole_problem)

    for failure in await asyncio.gather(*map(check, checker.agents.named), return_exceptions=True):
        if failure is not None:
            raise failure


async def _drain(manager: SessionManager, api: ApiServer, grace: float) -> None:
    async def send_clients_elsewhere() -> None:
        await asyncio.sleep(NOT_READY_SECONDS)
        await asyncio.shield(api.stop(grace + FAREWELL_SECONDS))

    manager.begin_drain()
    await api.set_ready(False)
    # A lone server keeps its port to the end, since its clients have nowhere else to go.
    if manager.engine.store.cluster is None:
        await manager.finish_calls(grace)
    else:
        manager.engine.background.spawn(send_clients_elsewhere())
        await asyncio.gather(
            manager.finish_calls(grace), asyncio.sleep(min(NOT_READY_SECONDS, grace))
        )
