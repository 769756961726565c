"""How `turnkeep serve` answers signals and what it logs of that, with one process or several."""

import asyncio
import signal
from collections.abc import Awaitable, Callable

import structlog

from turnkeep_server.api.listening import Addresses
from turnkeep_server.base.errors import SetupError
from turnkeep_server.config.schema import Config

log = structlog.get_logger()


class Signals:
    """To stop at once, it cancels the task that made it."""

    def __init__(self) -> None:
        task = asyncio.current_task()
        assert task is not None
        self._task = task
        self._drain, self._reload = asyncio.Event(), asyncio.Event()
        self._is_ready = False
        for number in (signal.SIGTERM, signal.SIGINT):
            task.get_loop().add_signal_handler(number, self._stop)
        task.get_loop().add_signal_handler(signal.SIGHUP, self._reload.set)

    def _stop(self) -> None:
        if self._is_ready and not self._drain.is_set():
            self._drain.set()
        else:  # A second signal, or one during a start-up that may be downloading a model.
            self._task.cancel()

    async def until_told_to_drain(self) -> None:
        self._is_ready = True
        await self._drain.wait()
        log.info("draining")

    async def answer_reloads(self, reload: Callable[[], Awaitable[None]]) -> None:
        """A signal that comes during start-up or a reload is answered afterwards."""
        while await self._reload.wait():
            self._reload.clear()
            try:
                await reload()
            except SetupError as error:
                log.error("not reloaded", why=str(error))
            except Exception:
                log.exception("not reloaded", why="a fault in the server")
            else:
                log.info("reloaded")


def announce(addresses: Addresses, config: Config) -> None:
    if addresses.http:
        scheme = "https" if config.server.tls else "http"
        log.info("serving HTTP", url=f"{scheme}://{addresses.http}")
    log.info("listening", address=addresses.grpc)
    if addresses.health:
        log.info("serving health", address=addresses.health)
