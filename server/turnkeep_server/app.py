"""The one place where the parts are wired together."""

import asyncio
from collections.abc import AsyncIterator, Mapping
from contextlib import AsyncExitStack, asynccontextmanager
from dataclasses import dataclass

from turnkeep_server.api.listening import check_address
from turnkeep_server.api.server import ApiServer
from turnkeep_server.config.schema import Config
from turnkeep_server.core.agents import Agents
from turnkeep_server.models.catalog import Models
from turnkeep_server.sessions.manager import SessionManager
from turnkeep_server.store.opening import open_store

# A replica that is draining says that it is not ready for this long before it closes its port.
NOT_READY_SECONDS = 1.0
# For the last responses to reach their clients.
FAREWELL_SECONDS = 1.0


@dataclass(frozen=True)
class Server:
    address: str
    manager: SessionManager


@asynccontextmanager
async def serving(config: Config, environ: Mapping[str, str]) -> AsyncIterator[Server]:
    """Raises `SetupError` if it cannot start. Leaving drains it; cancelling that stops it now."""
    settings = config.server
    check_address(settings.listen, loopback_only=not settings.allow_unauthenticated)
    async with AsyncExitStack() as stack:
        models = Models(config, environ)
        stack.push_async_callback(models.close)
        await models.start()
        store = await open_store(config.store.url, lease_seconds=settings.lease_seconds)
        stack.push_async_callback(store.close)

        manager = SessionManager(
            store, models, Agents(models.default), settings.max_running_sessions
        )
        stack.push_async_callback(manager.close)
        api = ApiServer(manager)
        stack.push_async_callback(api.stop, FAREWELL_SECONDS)
        stack.push_async_callback(manager.hand_back)
        address = await api.start(settings.listen)
        manager.start(api.set_ready)
        yield Server(address, manager)
        await _drain(manager, api, settings.drain)


async def _drain(manager: SessionManager, api: ApiServer, grace: float) -> None:
    async def send_clients_elsewhere() -> None:
        await asyncio.sleep(NOT_READY_SECONDS)
        await asyncio.shield(api.stop(grace + FAREWELL_SECONDS))

    manager.begin_drain()
    await api.set_ready(False)
    # A lone server keeps its port to the end, since its clients have nowhere else to go.
    if manager.engine.store.cluster is not None:
        manager.engine.background.spawn(send_clients_elsewhere())
    await manager.finish_calls(grace)
