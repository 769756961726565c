"""The session manager: its parts, and their start and end."""

import asyncio
import contextlib
from collections.abc import Awaitable, Callable

import structlog

from turnkeep import v1
from turnkeep_server.core.agents import Agents
from turnkeep_server.core.calls import client_tool
from turnkeep_server.core.errors import Refusal
from turnkeep_server.models.catalog import Models
from turnkeep_server.sessions.admitting import Admitting
from turnkeep_server.sessions.controlling import Controlling
from turnkeep_server.sessions.engine import Engine
from turnkeep_server.sessions.reading import Reading
from turnkeep_server.sessions.replicas import Replicas
from turnkeep_server.sessions.runner import TurnRunner
from turnkeep_server.sessions.scheduler import Scheduler
from turnkeep_server.store.rows import Commit
from turnkeep_server.store.store import Store

log = structlog.get_logger()


class SessionManager:
    def __init__(self, store: Store, models: Models, agents: Agents, capacity: int) -> None:
        self._models = models
        self.engine = Engine(store, agents, TurnRunner(models).perform, capacity)
        self.reading = Reading(self.engine)
        self.controlling = Controlling(self.engine, self.reading)
        self.admitting = Admitting(
            self.engine, self.reading, self.controlling, self._check_runnable
        )
        self._scheduler = Scheduler(self.engine)
        self.engine.on_commit = self._committed

    def start(self, set_ready: Callable[[bool], Awaitable[None]]) -> None:
        engine = self.engine
        engine.background.spawn(self._scheduler.run())
        engine.background.spawn(self.reading.pulse())
        if cluster := engine.store.cluster:
            replicas = Replicas(engine, cluster, self._scheduler, set_ready)
            self.reading.on_delta_reader = replicas.mirror.follow
            replicas.start()

    def begin_drain(self) -> None:
        """From now on no message is admitted and no work starts."""
        self.engine.leases.draining = True
        self._scheduler.wake()

    async def finish_calls(self, grace: float) -> None:
        leases = self.engine.leases
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(grace):
                while leases.held or leases.reserved:
                    await leases.fewer.wait()
                    leases.fewer.clear()

    async def hand_back(self) -> None:
        """Gives up whatever still runs, for another server to go on with, and ends the streams."""
        engine = self.engine
        engine.leases.draining = engine.closed = True
        held = list(engine.leases.held.values())
        for live in held:
            engine.leases.drop(live)
            live.stale = True
        for live in engine.trees.in_use.values():
            live.wake()
        if held:
            try:
                await engine.store.hand_back([live.root_id for live in held])
            except Refusal as refusal:
                log.warning("could not hand leases back, so they will expire", why=str(refusal))

    async def close(self) -> None:
        await self.engine.background.close()

    async def schema_of_call(self, owner: str, session_id: str, call_id: str) -> str:
        """The schema for an open call's arguments. Empty if the call is not open."""
        async with self.reading.opened(owner, session_id) as live:
            session = live.folded(session_id).state
            open_call = session.active.calls.get(call_id) if session.active else None
            tool = client_tool(session.config, open_call.call.name) if open_call else None
            return tool.input_schema_json if tool else ""

    def _check_runnable(self, requested: v1.AgentConfig) -> None:
        config = self.engine.agents.resolve(requested)
        self.engine.agents.check(config)
        self._models.check(config.model)

    def _committed(self, commit: Commit) -> None:
        if commit.wake_time is not None:
            self._scheduler.expect(commit.wake_time)
