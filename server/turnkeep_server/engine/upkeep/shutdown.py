"""Stops a server without losing work: it finishes what it can, and hands the rest to the next."""

import asyncio
import contextlib
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import structlog

from turnkeep_server.base import limits
from turnkeep_server.base.errors import Refusal
from turnkeep_server.config.schema import Config
from turnkeep_server.core.rules.configs.agents import Agents
from turnkeep_server.core.rules.work import Consult, ToolRun, in_flight
from turnkeep_server.engine.leases import Leases
from turnkeep_server.engine.readiness import Readiness
from turnkeep_server.engine.resident.live import Lease, LiveTree
from turnkeep_server.engine.resident.trees import Trees
from turnkeep_server.store.store import Store

log = structlog.get_logger()

# A replica that is draining says that it is not ready for this long before it closes its port.
NOT_READY_SECONDS = 1.0


class _RunningTool(NamedTuple):
    live: LiveTree
    run: ToolRun
    name: str


@dataclass(frozen=True)
class Shutdown:
    _store: Store
    _trees: Trees
    _leases: Leases
    _readiness: Readiness
    _agents: Agents
    _on_close: Callable[[], None]

    def begin(self) -> None:
        """From now on no message is admitted and no work starts."""
        self._leases.stop_taking()
        self._readiness.leave()

    async def drain(self, config: Config, close_port: Callable[[float], object]) -> None:
        """Lets work in flight finish. `close_port` is given how long open calls may go on."""
        written = config.server.drain
        grace = limits.DRAIN_SECONDS if written is None else written
        self.begin()
        # A lone server keeps its port to the end, since its clients have nowhere else to go.
        notice = 0 if self._store.cluster is None else min(NOT_READY_SECONDS, grace)
        if notice:
            await asyncio.sleep(notice)
            close_port(grace)
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(grace - notice):
                await self._leases.all_ended()
        await self._park_consults()
        if written is None:
            timeouts: list[float] = [tool.timeout for tool in config.tools.values()]
            timeouts += [server.timeout for server in config.mcp.values()]
            if any(self._agents.works_in_folder(each.name) for each in self._unrepeatable_tools()):
                timeouts.append(limits.LONGEST_COMMAND_SECONDS)
            await self._finish_tools(max(timeouts, default=0))

    async def hand_back(self) -> None:
        """Gives up whatever still runs, for another server to go on with, and ends the streams."""
        self._leases.stop_taking()
        for tool in self._unrepeatable_tools():
            about = {"session_id": tool.run.session_id, "call_id": tool.run.call_id}
            log.warning("cut a tool short, so its outcome is unknown", tool=tool.name, **about)
        held = list(self._leases.held.values())
        for live in held:
            self._leases.drop(live)
            live.stale = True
        self._trees.close()
        self._on_close()
        if held:
            try:
                await self._store.hand_back([live.root_id for live in held])
            except Refusal as refusal:
                log.warning("could not hand leases back, so they will expire", why=str(refusal))

    async def _park_consults(self) -> None:
        """Each agent CLI is stopped and its folder stored, so that any server can go on with it."""
        self._leases.leave()
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(limits.CLI_PARKING_SECONDS):
                for live in list(self._leases.held.values()):
                    while live.lease and _is_consulting(live.lease):
                        await live.changed()

    async def _finish_tools(self, longest: float) -> None:
        """Waits for tools that could not be run again, each of which ends by its own time-out."""
        for tool in self._unrepeatable_tools():
            log.info("waiting for a tool", tool=tool.name, session_id=tool.run.session_id)
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(longest):
                while running := self._unrepeatable_tools():
                    await running[0].live.changed()

    def _unrepeatable_tools(self) -> list[_RunningTool]:
        running = [
            _RunningTool(live, item, live.folded(item.session_id).ledger.calls[item.call_id].name)
            for live in self._leases.held.values()
            if live.head.version  # One that was only just claimed has not been read.
            for item in in_flight(live.tree.root, live.tree.session)
            if isinstance(item, ToolRun)
        ]
        return [tool for tool in running if not self._agents.is_idempotent(tool.name)]


def _is_consulting(lease: Lease) -> bool:
    return any(isinstance(item, Consult) for items in lease.work.values() for item in items)
