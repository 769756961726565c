"""A server that does as its supervisor asks. SIGTERM drains it, and a closed link stops it now."""

import asyncio
import os
import signal

import structlog

from turnkeep_server.app.serving import Server, Supervision, serving
from turnkeep_server.base.errors import SetupError
from turnkeep_server.cli.processes.link import (
    Answer,
    CannotStart,
    Link,
    Listen,
    Ping,
    Prepare,
    Reload,
    Scrape,
)
from turnkeep_server.cli.serve import calm_the_collector
from turnkeep_server.config.schema import Config

log = structlog.get_logger()


class SupervisedServer:
    def __init__(self, link: Link) -> None:
        task = asyncio.current_task()
        assert task is not None
        self._link, self._task = link, task
        self._listen, self._drain = asyncio.Event(), asyncio.Event()
        self._server: asyncio.Future[Server] = task.get_loop().create_future()

    async def run(self, plan: Prepare) -> int:
        """Returns the exit status."""
        for number in (signal.SIGTERM, signal.SIGINT):
            self._task.get_loop().add_signal_handler(number, self._on_signal)
        answering = asyncio.create_task(self._answer())
        supervision = Supervision(plan.number, plan.addresses, self._until_told_to_listen)
        try:
            async with serving(plan.config, os.environ, supervision) as server:
                calm_the_collector()
                self._server.set_result(server)
                self._link.send(Answer(Listen))
                await self._drain.wait()
        except SetupError as error:
            self._link.send(CannotStart(str(error)))
            await self._link.flush()
            return 1
        finally:
            answering.cancel()
        return 0

    def _on_signal(self) -> None:
        """A second one hurries nothing: systemd signals us too, as well as the supervisor."""
        if self._server.done():
            self._drain.set()
        elif not self._task.cancelling():
            self._task.cancel()

    async def _until_told_to_listen(self) -> None:
        self._link.send(Answer(Prepare))
        await self._listen.wait()

    async def _answer(self) -> None:
        async with asyncio.TaskGroup() as slow_answers:
            while request := await self._link.receive():
                match request:
                    case Listen():
                        self._listen.set()
                    case Ping():
                        self._link.send(Answer(Ping))
                    case Reload(config):
                        slow_answers.create_task(self._reload(config))
                    case Scrape():
                        slow_answers.create_task(self._scrape())
            self._task.cancel()

    async def _reload(self, config: Config) -> None:
        why = None
        try:
            await (await asyncio.shield(self._server)).parts.reload(config, os.environ)
        except SetupError as error:
            why = str(error)
        except Exception:
            log.exception("a reload failed")
            why = "a fault in the server"
        self._link.send(Answer(Reload, why))

    async def _scrape(self) -> None:
        telemetry, families = self._server.result().telemetry, []
        if telemetry and telemetry.metrics and (registry := telemetry.metrics.registry):
            try:  # In a thread, because the gauges wait for this event loop.
                families = await asyncio.to_thread(lambda: list(registry.collect()))
            except Exception:
                log.exception("could not read the metrics")
        self._link.send(Answer(Scrape, families))
