"""`turnkeep serve`: runs the server until a signal drains it, and reloads it on SIGHUP."""

import asyncio
import contextlib
import gc
import os
import signal
from collections.abc import Callable

import structlog
import uvloop

from turnkeep_server.api.grpc.event_loop import EventLoop
from turnkeep_server.app.parts import Parts
from turnkeep_server.app.serving import serving
from turnkeep_server.base.errors import SetupError
from turnkeep_server.config.descriptors import within_descriptor_limit
from turnkeep_server.config.schema import Config


def serve(config: Config, load: Callable[[], Config]) -> None:
    with contextlib.suppress(asyncio.CancelledError):
        uvloop.run(_serve(config, load), loop_factory=EventLoop)
    structlog.get_logger().info("stopped")


async def _serve(config: Config, load: Callable[[], Config]) -> None:
    log = structlog.get_logger()
    task = asyncio.current_task()
    assert task is not None
    drain, reload = asyncio.Event(), asyncio.Event()
    ready = False

    def on_signal() -> None:
        if ready and not drain.is_set():
            drain.set()
        else:  # A second signal, or one during a start-up that may be downloading a model.
            task.cancel()

    for number in (signal.SIGTERM, signal.SIGINT):
        asyncio.get_running_loop().add_signal_handler(number, on_signal)
    asyncio.get_running_loop().add_signal_handler(signal.SIGHUP, reload.set)
    async with serving(within_descriptor_limit(config), os.environ) as server:
        ready = True
        _calm_the_collector()
        server.parts.background.spawn(_reload_when_asked(reload, server.parts, load))
        if server.http_address:
            scheme = "https" if config.server.tls else "http"
            log.info("serving HTTP", url=f"{scheme}://{server.http_address}")
        log.info("listening", address=server.address)
        if server.health_address:
            log.info("serving health", address=server.health_address)
        await drain.wait()
        log.info("draining")


async def _reload_when_asked(
    asked: asyncio.Event, parts: Parts, load: Callable[[], Config]
) -> None:
    """A signal that comes during start-up or a reload is answered afterwards."""
    log = structlog.get_logger()
    while await asked.wait():
        asked.clear()
        try:
            await parts.reload(within_descriptor_limit(load()), os.environ)
        except SetupError as error:
            log.error("not reloaded", why=str(error))
        except Exception:
            log.exception("not reloaded", why="a fault in the server")
        else:
            log.info("reloaded")


def _calm_the_collector() -> None:
    """By default it takes a tenth of a turn's CPU, mostly on objects that are about to be freed."""
    gc.freeze()
    gc.set_threshold(10_000)
