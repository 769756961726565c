"""`turnkeep serve`: runs the server until a signal drains it, and reloads it on SIGHUP."""

import asyncio
import contextlib
import gc
import os
from collections.abc import Callable

import structlog
import uvloop

from turnkeep_server.api.grpc.event_loop import EventLoop
from turnkeep_server.api.listening import Addresses
from turnkeep_server.app.serving import serving
from turnkeep_server.cli.lifecycle import Signals, announce
from turnkeep_server.config.descriptors import within_descriptor_limit
from turnkeep_server.config.schema import Config


def serve(config: Config, load: Callable[[], Config]) -> None:
    with contextlib.suppress(asyncio.CancelledError):
        uvloop.run(_serve(config, load), loop_factory=EventLoop)
    structlog.get_logger().info("stopped")


async def _serve(config: Config, load: Callable[[], Config]) -> None:
    signals = Signals()
    async with serving(within_descriptor_limit(config), os.environ) as server:
        calm_the_collector()

        async def reload() -> None:
            await server.parts.reload(within_descriptor_limit(load()), os.environ)

        server.parts.background.spawn(signals.answer_reloads(reload))
        announce(Addresses(server.address, server.http_address, server.health_address), config)
        await signals.until_told_to_drain()


def calm_the_collector() -> None:
    """By default it takes a tenth of a turn's CPU, mostly on objects that are about to be freed."""
    gc.freeze()
    gc.set_threshold(10_000)
