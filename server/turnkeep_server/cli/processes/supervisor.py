"""Starts the children, restarts those that end, and passes on a reload or a drain."""

import asyncio
import contextlib
import os
import signal
import time
from collections.abc import Callable

import structlog

from turnkeep_server.api.listening import Addresses
from turnkeep_server.base.errors import SetupError
from turnkeep_server.cli.lifecycle import Signals, announce
from turnkeep_server.cli.processes.child import Child
from turnkeep_server.cli.processes.link import Prepare, Reload
from turnkeep_server.cli.processes.ports import hold_ports
from turnkeep_server.config.descriptors import within_descriptor_limit
from turnkeep_server.config.reloading import check_reloadable
from turnkeep_server.config.schema import Config
from turnkeep_server.telemetry.settings import destinations

log = structlog.get_logger()

FIRST_BACKOFF_SECONDS = 0.25
LONGEST_BACKOFF_SECONDS = 30.0
RESTART_SECONDS = 300.0  # One that hangs would never serve, and would hold up every reload.
STEADY_SECONDS = 60.0  # After serving this long, a child's back-off starts from the first again.


def supervise(config: Config, load: Callable[[], Config], log_level: str) -> None:
    with contextlib.ExitStack() as stack, contextlib.suppress(asyncio.CancelledError):
        addresses = hold_ports(config, stack)
        asyncio.run(Supervisor(config, load, addresses, log_level).run())
    log.info("stopped")


class Supervisor:
    def __init__(
        self, config: Config, load: Callable[[], Config], addresses: Addresses, log_level: str
    ) -> None:
        # Children are handed this, so one that restarts takes no edit that the others have not.
        self._config = within_descriptor_limit(config)
        self._load, self._addresses, self._log_level = load, addresses, log_level
        self._children: dict[int, Child] = {}  # The latest of each number.
        self._restarts = 0

    async def run(self) -> None:
        """Raises `SetupError` if a child cannot start. Cancelling it stops them all at once."""
        signals = Signals()
        asyncio.get_running_loop().add_signal_handler(signal.SIGCHLD, self._reap)
        async with contextlib.AsyncExitStack() as stack:
            self._serve_metrics(stack)
            stack.push_async_callback(self._stop_now)
            await self._start_all()
            async with asyncio.TaskGroup() as group:
                duties = [group.create_task(self._keep(number)) for number in self._children]
                duties.append(group.create_task(signals.answer_reloads(self._reload)))
                announce(self._addresses, self._config)
                await signals.until_told_to_drain()
                for duty in duties:
                    duty.cancel()
            await asyncio.gather(*(child.drain() for child in self._living()))

    def _serve_metrics(self, stack: contextlib.AsyncExitStack) -> None:
        if address := destinations(os.environ, self._config.telemetry.metrics_listen).scrape:
            from turnkeep_server.cli.processes.metrics import SummedMetrics

            port = SummedMetrics(self._living, lambda: self._restarts).open_port(*address)
            stack.push_async_callback(asyncio.to_thread, port.close)

    def _living(self) -> list[Child]:
        return [child for child in self._children.values() if not child.has_exited]

    async def _start_all(self) -> None:
        """They listen together, or the first would get the connection of every waiting client."""
        numbers = range(1, self._config.server.processes + 1)
        children = await asyncio.gather(*map(self._prepare, numbers))
        await asyncio.gather(*map(self._listen, children))

    async def _prepare(self, number: int) -> Child:
        try:
            child = self._children[number] = await Child.start(number)
        except OSError as error:
            raise SetupError(f"Cannot start process {number}: {error.strerror}") from None
        await child.ask(Prepare(number, self._config, self._addresses, self._log_level))
        return child

    async def _listen(self, child: Child) -> None:
        await child.listen(self._config.server.lease_seconds)
        log.info("a process is serving", process=child.number, pid=child.pid)

    async def _keep(self, number: int) -> None:
        """It never gives up: the others may be well, and the cause, such as an outage, may pass."""
        backoff = FIRST_BACKOFF_SECONDS
        while True:
            began = time.monotonic()
            why = await self._children[number].ended()
            if time.monotonic() - began >= STEADY_SECONDS:
                backoff = FIRST_BACKOFF_SECONDS
            while True:
                log.error("restarting a process", process=number, why=why, in_seconds=backoff)
                await asyncio.sleep(backoff)
                backoff = min(2 * backoff, LONGEST_BACKOFF_SECONDS)
                self._restarts += 1
                try:
                    async with asyncio.timeout(RESTART_SECONDS):
                        await self._listen(await self._prepare(number))
                    break
                except SetupError as error:
                    why = str(error)
                except TimeoutError:
                    why = f"process {number} did not start within {RESTART_SECONDS:g} s"
                await self._children[number].stop_now()

    async def _reload(self) -> None:
        """The children take it one by one, so a bad file goes no further than the first."""
        edited = within_descriptor_limit(self._load())
        check_reloadable(self._config, edited)
        asked: set[Child] = set()
        while child := next((each for each in self._living() if each not in asked), None):
            asked.add(child)
            try:
                why = await child.ask(Reload(edited))
            except SetupError:
                continue  # It has ended, and its successor is asked or is handed the new one.
            if why is None:
                self._config = edited
            elif self._config is edited:
                raise SetupError(f"only some processes took it, so reload again: {why}")
            else:
                raise SetupError(why)
        self._config = edited

    async def _stop_now(self) -> None:
        await asyncio.gather(*(child.stop_now() for child in self._living()))

    def _reap(self) -> None:
        """Of any id, since a container's first process inherits what a dead child leaves."""
        with contextlib.suppress(ChildProcessError):
            while (ended := os.waitpid(-1, os.WNOHANG))[0]:
                pid, status = ended
                for child in self._living():
                    if child.pid == pid:
                        child.was_reaped(status)
