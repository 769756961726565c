"""Starts a server, in order, and stops it in the reverse order."""

from collections.abc import AsyncIterator, Awaitable, Callable, Mapping
from contextlib import AsyncExitStack, asynccontextmanager
from dataclasses import dataclass

from turnkeep_server.api.access.tokens import Tokens
from turnkeep_server.api.checks.named_agents import check_at_start
from turnkeep_server.api.grpc.server import tls_credentials
from turnkeep_server.api.listening import Addresses, check_addresses
from turnkeep_server.app.parts import Parts
from turnkeep_server.app.settings import Settings
from turnkeep_server.backends.catalog import Backends
from turnkeep_server.config.agents import agents_from, needs_default_model
from turnkeep_server.config.schema import Config
from turnkeep_server.delivery.webhooks import receivers_of
from turnkeep_server.models.catalog import Models
from turnkeep_server.runners.config_checks import ConfigChecker
from turnkeep_server.runners.toolsets import Toolsets
from turnkeep_server.sandbox.sandbox import Sandbox
from turnkeep_server.store.opening import open_store
from turnkeep_server.telemetry.settings import destinations
from turnkeep_server.telemetry.signals import Telemetry, start_telemetry
from turnkeep_server.tools.toolbox import Toolbox


@dataclass(frozen=True)
class Server:
    address: str
    health_address: str | None
    http_address: str | None
    parts: Parts
    telemetry: Telemetry | None


@dataclass(frozen=True)
class Supervision:
    """What makes a server one of several processes behind the same addresses."""

    number: int
    addresses: Addresses  # The supervisor has checked them, and holds their ports.
    until_told_to_listen: Callable[[], Awaitable[object]]


@asynccontextmanager
async def serving(
    config: Config, environ: Mapping[str, str], supervision: Supervision | None = None
) -> AsyncIterator[Server]:
    """Raises `SetupError` if it cannot start. Leaving drains it; cancelling that stops it now."""
    settings = config.server
    if supervision is None:
        check_addresses(config)
    wanted = supervision.addresses if supervision else Addresses.of(config)
    credentials = tls_credentials(settings.tls)
    tokens = None if config.auth is None else Tokens(config.auth, environ)
    receivers = receivers_of(config, environ)
    send_to = destinations(environ, config.telemetry.metrics_listen)
    async with AsyncExitStack() as stack:
        if tokens is not None:
            stack.push_async_callback(tokens.close)
            await tokens.start()
        checker, toolbox = await _start_agents(config, environ, stack)
        store = await open_store(config.store.url, lease_seconds=settings.lease_seconds)
        stack.push_async_callback(store.close)
        agents = checker.agents
        models = [agents.default_model, *(agent.config.model for agent in agents.named.values())]
        telemetry = start_telemetry(
            send_to,
            store.replica,
            models,
            capture_content=config.telemetry.capture_content,
            process=supervision.number if supervision else None,
        )
        if telemetry is not None:
            stack.push_async_callback(telemetry.close)
        parts = Parts(
            Settings.of(config, checker, tokens),
            store,
            toolbox,
            receivers,
            telemetry,
            shares_ports=supervision is not None,
        )
        stack.push_async_callback(parts.background.close)
        stack.push_async_callback(parts.delivery.webhooks.stop)
        if supervision is not None:
            await supervision.until_told_to_listen()
        health_address = None
        if wanted.health is not None:
            apart = parts.grpc.health_apart(wanted.health)
            health_address = await stack.enter_async_context(apart)
        stack.push_async_callback(parts.close_ports)
        stack.push_async_callback(parts.shutdown.hand_back)
        address = await parts.grpc.start(wanted.grpc, credentials)
        http_address = wanted.http and await parts.open_http(wanted.http)
        parts.start()
        yield Server(address, health_address, http_address, parts, telemetry)
        await parts.shutdown.drain(
            config, lambda grace: parts.background.spawn(parts.close_ports(grace))
        )


async def _start_agents(
    config: Config, environ: Mapping[str, str], stack: AsyncExitStack
) -> tuple[ConfigChecker, Toolbox]:
    """Starts the models, tools and CLIs, and checks the named agents against them."""
    sandbox = Sandbox(config, environ)
    toolbox = Toolbox(config, environ, sandbox)
    stack.push_async_callback(toolbox.close)
    await toolbox.start()
    models = Models(config, environ, toolbox.key_functions())
    stack.push_async_callback(models.close)
    agents = agents_from(config, models.default)
    if needs_default_model(config):
        await models.start()
    backends = Backends(config, environ, sandbox)
    stack.push_async_callback(backends.close)
    checker = ConfigChecker(agents, models, Toolsets(agents, toolbox, config.mcp), backends)
    await check_at_start(checker)
    return checker, toolbox
