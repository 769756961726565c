"""`turnkeep serve`: runs the server until a signal drains it."""

import asyncio
import contextlib
import gc
import os
import signal

import structlog
import uvloop

from turnkeep_server.api.grpc.event_loop import EventLoop
from turnkeep_server.app import serving
from turnkeep_server.config.descriptors import within_descriptor_limit
from turnkeep_server.config.schema import Config


def serve(config: Config) -> None:
    with contextlib.suppress(asyncio.CancelledError):
        uvloop.run(_serve(config), loop_factory=EventLoop)
    structlog.get_logger().info("stopped")


async def _serve(config: Config) -> None:
    log = structlog.get_logger()
    task = asyncio.current_task()
    assert task is not None
    drain = asyncio.Event()
    ready = False

    def on_signal() -> None:
        if ready and not drain.is_set():
            drain.set()
        else:  # A second signal, or one during a start-up that may be downloading a model.
            task.cancel()

    for number in (signal.SIGTERM, signal.SIGINT):
        asyncio.get_running_loop().add_signal_handler(number, on_signal)
    async with serving(within_descriptor_limit(config), os.environ) as server:
        ready = True
        _calm_the_collector()
        if server.http_address:
            scheme = "https" if config.server.tls else "http"
            log.info("serving HTTP", url=f"{scheme}://{server.http_address}")
        log.info("listening", address=server.address)
        if server.health_address:
            log.info("serving health", address=server.health_address)
        await drain.wait()
        log.info("draining")


def _calm_the_collector() -> None:
    """By default it takes a tenth of a turn's CPU, mostly on objects that are about to be freed."""
    gc.freeze()
    gc.set_threshold(10_000)
