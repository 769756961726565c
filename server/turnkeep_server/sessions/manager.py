"""The session manager: its parts, and their start and end."""

import asyncio
import contextlib
from collections.abc import Awaitable, Callable, Collection

import structlog

from turnkeep_server.base import limits
from turnkeep_server.base.errors import Refusal
from turnkeep_server.config.schema import Config
from turnkeep_server.core.log.state import active_turns
from turnkeep_server.core.rules import consults
from turnkeep_server.core.rules.work import Consult, ToolRun, Work, in_flight
from turnkeep_server.engine.cluster.replicas import Replicas
from turnkeep_server.engine.engine import Engine
from turnkeep_server.engine.job import Job
from turnkeep_server.engine.live import LiveTree
from turnkeep_server.engine.observing import Observer
from turnkeep_server.engine.retention import Retention
from turnkeep_server.engine.scheduler import Scheduler
from turnkeep_server.runners.cli.consult import Consulting
from turnkeep_server.runners.cli.files import CliFiles
from turnkeep_server.runners.config_checks import ConfigChecker
from turnkeep_server.runners.runner import TurnRunner
from turnkeep_server.runners.spending import Spending
from turnkeep_server.sessions.commands import Controlling
from turnkeep_server.sessions.intake import Admitting
from turnkeep_server.sessions.peers import Peers
from turnkeep_server.sessions.queries import Reading
from turnkeep_server.sessions.worker_queues import WorkerQueues
from turnkeep_server.store.rows import Commit
from turnkeep_server.store.store import Store
from turnkeep_server.telemetry.signals import Telemetry
from turnkeep_server.tools.toolbox import Toolbox

log = structlog.get_logger()

# How long the server that has a session's files gets to take its turn, before another fails it.
LEASES_TO_WAIT_FOR_HOME = 6


class SessionManager:
    def __init__(
        self,
        store: Store,
        checker: ConfigChecker,
        toolbox: Toolbox,
        config: Config,
        telemetry: Telemetry | None = None,
    ) -> None:
        self._toolsets = checker.toolsets
        self.backends = checker.backends
        self.check_config = checker.check
        self.files = CliFiles(config, self.backends, store)
        spending = Spending(
            store,
            lambda owner: self.engine.quotas.limits(owner).usd_per_day,
            checker.agents,
            checker.models,
            self.backends,
        )
        self._consulting = Consulting(
            self.backends, self.files, spending, config.server.max_cli_processes
        )
        self.engine = Engine(store, checker.agents, self._perform, config, self.files.home)
        self.engine.on_delete = self.files.delete
        kept = config.store.retention
        self._retention = None if kept is None else Retention(self.engine, kept)
        self.reading = Reading(self.engine, self._retention)
        self.controlling = Controlling(self.engine, self.reading)
        self.admitting = Admitting(
            self.engine, self.reading, self.controlling, checker.check, spending
        )
        self.queues = WorkerQueues(self.engine, self.reading)
        self._runner = TurnRunner(
            checker.models, self._toolsets, toolbox, Peers(self.admitting), spending, telemetry
        )
        patience = round(LEASES_TO_WAIT_FOR_HOME * config.server.lease_seconds * limits.SECOND)
        rules = self.engine.quotas.claim_rules(self.files.home, patience)
        self._scheduler = Scheduler(self.engine, rules)
        self.engine.on_commit = self._committed
        self.telemetry = telemetry
        self._observer = Observer(telemetry)
        self.engine.observe = self._observer.committed

    def start(self, set_ready: Callable[[bool], Awaitable[None]]) -> None:
        engine = self.engine

        async def report_disk(is_full: bool) -> None:
            if is_full:
                log.warning("the store's disk is full; free some room, or release sessions")
            else:
                log.info("the store's disk has room again")
            await set_ready(not is_full and not engine.leases.draining)

        def disk_changed(is_full: bool) -> None:
            engine.background.spawn(report_disk(is_full))

        engine.store.watch_disk(disk_changed)
        engine.background.spawn(self._scheduler.run())
        engine.background.spawn(self.reading.pulse())
        self._observer.watch(engine)
        engine.background.spawn(self.files.sweep())
        if self._retention is not None:
            engine.background.spawn(self._retention.run())
        if cluster := engine.store.cluster:
            replicas = Replicas(engine, cluster, self._scheduler, set_ready, self.queues.stir_all)
            self.reading.on_delta_reader = replicas.mirror.follow
            replicas.on_trees_changed = self._changed_elsewhere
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

    async def finish_tools(self, longest: float) -> None:
        """Waits for tools that could not be run again, each of which ends by its own time-out."""
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(longest):
                for _, run, name in self._unrepeatable_tools():
                    log.info("waiting for a tool", tool=name, session_id=run.session_id)
                while running := self._unrepeatable_tools():
                    await running[0][0].changed()

    def _unrepeatable_tools(self) -> list[tuple[LiveTree, ToolRun, str]]:
        running = [
            (live, item, live.folded(item.session_id).ledger.calls[item.call_id].name)
            for live in self.engine.leases.held.values()
            for item in in_flight(live.tree.root, live.tree.session)
            if isinstance(item, ToolRun)
        ]
        return [each for each in running if not self.engine.agents.is_idempotent(each[2])]

    async def hand_back(self) -> None:
        """Gives up whatever still runs, for another server to go on with, and ends the streams."""
        engine = self.engine
        engine.leases.draining = engine.closed = True
        for _, run, name in self._unrepeatable_tools():
            log.warning(
                "cut a tool short, so its outcome is unknown",
                tool=name,
                session_id=run.session_id,
                call_id=run.call_id,
            )
        held = list(engine.leases.held.values())
        for live in held:
            engine.leases.drop(live)
            live.stale = True
        for live in engine.trees.in_use.values():
            live.wake()
        self.queues.stir_all()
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
            for session, turn in active_turns(live.folded(session_id).state, live.tree.session):
                if turn.is_consult and call_id in turn.calls:
                    if not self.backends.get(session.config.backend).supports.edited_approvals:
                        text = "of this kind takes no edit; allow the call as it is, or deny it"
                        raise consults.unsupported(text, "arguments_json")
                elif open_call := turn.calls.get(call_id):
                    tools = await self._toolsets.of(session.config)
                    return next((t.schema_json for t in tools if t.name == open_call.call.name), "")
        return ""

    async def _perform(self, job: Job, item: Work) -> None:
        if isinstance(item, Consult):
            await self._consulting.perform(job, item)
        else:
            await self._runner.perform(job, item)

    def _changed_elsewhere(self, root_ids: Collection[str]) -> None:
        if with_files := self.files.among(root_ids):
            self.engine.background.spawn(self.files.delete_if_released(with_files))

    def _committed(self, commit: Commit) -> None:
        if commit.wake_time is not None:
            self._scheduler.expect(commit.wake_time)
        for call in commit.queued_calls or ():
            if not call.taken:
                self.queues.stir(commit.head.owner, call.queue)
