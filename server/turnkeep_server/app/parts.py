"""The one place where the parts are wired together."""

import asyncio
from collections.abc import Collection, Mapping, Sequence
from functools import partial
from typing import Protocol

from turnkeep_server.api.access.chat.boundary import ChatBoundary
from turnkeep_server.api.access.chat.minting import UserTokens
from turnkeep_server.api.access.guard import Guard
from turnkeep_server.api.grpc.health import Health
from turnkeep_server.api.grpc.server import GrpcServer
from turnkeep_server.api.handlers.services import Services
from turnkeep_server.api.handlers.turns import check_task
from turnkeep_server.api.invoke import Invoker
from turnkeep_server.api.methods import all_methods
from turnkeep_server.api.observing import CallObserver
from turnkeep_server.app.settings import Settings
from turnkeep_server.base.places import Places
from turnkeep_server.config.schema import Config
from turnkeep_server.config.secrets import secret_files, secrets_of
from turnkeep_server.delivery.erasure import Erasures
from turnkeep_server.delivery.feed import Feed
from turnkeep_server.delivery.front import Delivery
from turnkeep_server.delivery.outgoing import outgoing
from turnkeep_server.delivery.receiver import Receiver
from turnkeep_server.delivery.schedules.commands import Schedules
from turnkeep_server.delivery.schedules.firing import Firing
from turnkeep_server.delivery.schedules.starting import Starter
from turnkeep_server.delivery.schedules.timer import Timer
from turnkeep_server.delivery.tail import Tail
from turnkeep_server.delivery.upkeep import keep_outbox
from turnkeep_server.delivery.webhooks import Webhooks
from turnkeep_server.engine.background import Background
from turnkeep_server.engine.cluster.mirror import DraftMirror
from turnkeep_server.engine.cluster.notices import Notices
from turnkeep_server.engine.cluster.renewals import Renewals
from turnkeep_server.engine.commits import Committer
from turnkeep_server.engine.creating import Creator
from turnkeep_server.engine.endings import PendingEndings
from turnkeep_server.engine.engine import Engine
from turnkeep_server.engine.leases import Leases
from turnkeep_server.engine.observing import Observer
from turnkeep_server.engine.quotas import Quotas
from turnkeep_server.engine.readiness import Readiness
from turnkeep_server.engine.releases import Releases
from turnkeep_server.engine.resident.loading import Loader
from turnkeep_server.engine.resident.memory import Memory
from turnkeep_server.engine.resident.trees import Trees
from turnkeep_server.engine.stored_agents import StoredAgents
from turnkeep_server.engine.surroundings import Surroundings
from turnkeep_server.engine.tasks import Tasks
from turnkeep_server.engine.upkeep.alarm import Alarm
from turnkeep_server.engine.upkeep.retention import Retention, replay_seconds
from turnkeep_server.engine.upkeep.scheduler import Scheduler
from turnkeep_server.engine.upkeep.shutdown import Shutdown
from turnkeep_server.engine.user_quotas import UserQuotas
from turnkeep_server.guards.screen import Guards
from turnkeep_server.models.catalog import Models
from turnkeep_server.runners.cli.consult import ConsultRunner
from turnkeep_server.runners.dispatch import Runners
from turnkeep_server.runners.failures import Failures
from turnkeep_server.runners.folder_calls import FolderCalls
from turnkeep_server.runners.folders import SessionFolders
from turnkeep_server.runners.local_folders import LocalFolders
from turnkeep_server.runners.model.addresses import AddressBook
from turnkeep_server.runners.model.call import ModelRunner
from turnkeep_server.runners.model.rebuilding import ModelRequests
from turnkeep_server.runners.spending import Spending
from turnkeep_server.runners.tool_call import ToolRunner
from turnkeep_server.sessions.commands import Commands
from turnkeep_server.sessions.creation import Creation
from turnkeep_server.sessions.front import Sessions
from turnkeep_server.sessions.intake import Intake
from turnkeep_server.sessions.peers import Peers
from turnkeep_server.sessions.policy import ConfigPolicy
from turnkeep_server.sessions.queries import Queries
from turnkeep_server.sessions.queue_notices import QueueNotices
from turnkeep_server.sessions.replaying import Replays
from turnkeep_server.sessions.screening import Screening
from turnkeep_server.sessions.search import Indexer
from turnkeep_server.sessions.streams import Streams
from turnkeep_server.sessions.turn_listing import TurnListing
from turnkeep_server.sessions.turn_retries import TurnRetries
from turnkeep_server.sessions.views import Views
from turnkeep_server.sessions.worker_queues import WorkerQueues
from turnkeep_server.store.rows import REPLAYS
from turnkeep_server.store.store import Store
from turnkeep_server.telemetry.signals import Telemetry
from turnkeep_server.tools.toolbox import Toolbox


class _Port(Protocol):
    async def stop(self, grace: float) -> None: ...


class Parts:
    """The server's parts. Each is made once, after all that it uses, and is handed only those."""

    def __init__(
        self,
        settings: Settings,
        store: Store,
        toolbox: Toolbox,
        receivers: Sequence[Receiver],
        telemetry: Telemetry | None,
        *,
        shares_ports: bool,
    ) -> None:
        self.store = store
        self._settings, self._toolbox, self._telemetry = settings, toolbox, telemetry
        self._metrics = telemetry.metrics if telemetry else None
        # As they were at start-up, for what a reload cannot change.
        self._config, self._checker = settings.config, settings.checker
        self._shares_ports = shares_ports
        self.agents = StoredAgents(
            store.agents,
            lambda: self._settings.checker.agents,
            lambda *asked: self._settings.allowances.check(*asked),
        )
        self._methods = all_methods()
        self._guards = Guards(self.agents.of_file, toolbox.hooks, telemetry)
        self._make_state()
        self._make_delivery(receivers)
        self._make_engine(self._make_runners(toolbox))
        self._make_sessions()
        self._make_api()

    async def reload(self, config: Config, environ: Mapping[str, str]) -> None:
        """Takes all of the configuration or, raising `SetupError`, none. Call it one at a time."""
        backends, secrets = self._checker.backends, secrets_of(config, environ)
        self._toolbox.hide(secrets)
        backends.workspaces.hide(secrets)
        backends.sandbox.hide(secret_files(config))
        self._settings = await self._settings.reloaded(config, environ, self.store.now())
        self._guard.cut_off_withdrawn()
        self.alarm.ring()  # A higher limit may let queued turns start.

    def _models(self) -> Models:
        return self._settings.checker.models

    def _make_state(self) -> None:
        """What the server holds in memory, and those who listen for changes to it."""
        config, store, checker = self._config, self.store, self._checker
        self.background = Background()
        self.health = Health({method.service for method in self._methods}, self.background)
        self.readiness = Readiness(store.now, self.health.set_ready)
        self.memory = Memory()
        self.trees = Trees(self.memory.trees)
        self.alarm = Alarm()
        capacity = config.server.max_running_sessions
        self.leases = Leases(store, self.trees, capacity, self.alarm.room_made)
        self.quotas = Quotas(store, lambda: self._settings.limits)
        self.user_quotas = UserQuotas(store, self.quotas.limits)
        self.spending = Spending(store, self.quotas.limits, self._models, checker.backends)
        self.files = LocalFolders(config, checker.backends, store, self.background)
        self.folders = SessionFolders(checker.backends, self.files)
        self.queue_notices = QueueNotices()
        self.indexer = Indexer(store, self.background)
        self.observer = Observer(self._telemetry)
        self.mirror = store.cluster and DraftMirror(
            store.cluster, self.trees, self.leases, self.background
        )

    def _make_delivery(self, receivers: Sequence[Receiver]) -> None:
        config, store = self._config, self.store
        tail = Tail(store.outbox, is_shared=store.cluster is not None)
        self.delivery = Delivery(
            tail,
            Feed(store.outbox, tail, config.store.feed_retention),
            Webhooks(receivers, store, config.server.lease_seconds, self._metrics),
        )

    def _make_runners(self, toolbox: Toolbox) -> Runners:
        checker, spending = self._checker, self.spending
        failures = Failures(caller_is_operator=self._config.auth is None)
        # The one loop in the wiring: a tool call admits a message, which the engine then runs.
        peers = Peers(lambda *message: self.sessions.intake.admit(*message))
        slots = Places(self._config.server.max_cli_processes)
        in_folders = FolderCalls(self.folders, checker.backends.sandbox, failures)
        return Runners(
            ModelRunner(
                self._models,
                checker.toolsets,
                self.agents,
                spending,
                self.user_quotas,
                self.memory,
                failures,
                AddressBook(self.store),
                self._telemetry,
                self._guards,
            ),
            ToolRunner(toolbox, peers, in_folders, self.memory.work),
            ConsultRunner(checker.backends, self.folders, spending, slots, self.leases, failures),
        )

    def _make_engine(self, runners: Runners) -> None:
        store, trees, leases, home = self.store, self.trees, self.leases, self.files.home
        agents = self._checker.agents
        listeners = [self.alarm.committed, self.queue_notices.committed, self.observer.committed]
        listeners += [self.delivery.committed, self.indexer.committed]
        to_send = partial(outgoing, self._config.webhooks)
        surroundings = Surroundings(store, leases, self.readiness, self.agents, home)
        self.creator = Creator(store, surroundings, self.background)
        self.engine = Engine(
            store,
            trees,
            Loader(store, trees, self.memory.trees),
            leases,
            surroundings,
            Committer(store, trees, leases, self.quotas, home, to_send, listeners),
            Tasks(trees, self.background, runners.perform),
            self.background,
        )
        self.releases = Releases(store, trees, leases, self.engine, self.files.delete)
        self.shutdown = Shutdown(store, trees, leases, self.readiness, agents, self._end_waits)

    def _end_waits(self) -> None:
        self.queue_notices.notify_all()
        self.delivery.feed.close()

    def _trees_changed_elsewhere(self, root_ids: Collection[str]) -> None:
        self.files.trees_changed(root_ids)
        self.delivery.tail.ring()

    def _make_sessions(self) -> None:
        store, trees, engine, background = self.store, self.trees, self.engine, self.background
        endings = PendingEndings(trees, engine, background)
        policy = ConfigPolicy(
            self.agents,
            lambda *asked: self._settings.allowances.check(*asked),
            lambda config, agents: self._settings.checker.using(agents).check(config),
            self.spending.check,
        )
        views = Views(self._config.store.retention)
        screening = Screening(store, engine, self._guards, self.user_quotas)
        intake = Intake(
            store,
            trees,
            self.leases,
            engine,
            endings,
            policy,
            screening,
            self.user_quotas,
        )
        creation = Creation(
            store,
            self.leases,
            engine,
            self.creator,
            self.memory.work,
            policy,
            views,
            screening,
            self.user_quotas,
        )
        self.sessions: Sessions = Sessions(
            intake,
            TurnRetries(store, engine, intake),
            creation,
            Replays(store, engine, creation, policy),
            Commands(store, engine, endings, self.releases, background, views, self.user_quotas),
            Queries(store, engine, views, TurnListing(store, background), self.indexer),
            Streams(store, trees, engine, self.mirror.follow if self.mirror else lambda _: None),
            WorkerQueues(store, trees, engine, background, self.queue_notices),
            screening,
        )
        starter = Starter(store, engine, intake, policy, partial(check_task, self.sessions.queries))
        firing = Firing(store, starter, self._config.server.lease_seconds, self._metrics)
        self.schedules = Schedules(store, starter)
        commands, lease_seconds = self.sessions.commands, self._config.server.lease_seconds
        self.erasures = Erasures(store, commands, background, lease_seconds)
        self.timer = Timer(store, self.leases, firing, background)

    def _make_api(self) -> None:
        checker = self._checker
        user_tokens = UserTokens(self.store.users)
        self._guard = guard = Guard(
            lambda: self._settings.tokens,
            user_tokens,
            lambda: self._settings.allowances,
            self.quotas.limits,
        )
        services = Services(
            self.sessions,
            self.agents,
            checker.backends,
            lambda: self._settings.checker,
            self.delivery,
            self.schedules,
            user_tokens,
            self.store.memories,
            self.erasures,
            ModelRequests(self.store, self.engine, self._models, checker.toolsets, self.memory),
            self.store.usage,
        )
        observer = CallObserver(self._telemetry) if self._telemetry else None
        chat = ChatBoundary(self.sessions.queries, self.agents.of_file)
        self.invoker = Invoker(services, guard, chat, observer)
        self.grpc = GrpcServer(
            self._methods, self.invoker, guard, self.health, shares_ports=self._shares_ports
        )
        self._ports: list[_Port] = [self.grpc]

    async def open_http(self, address: str) -> str:
        # Imported only now, so that a server without the port pays nothing for it.
        from turnkeep_server.api.http.app import App
        from turnkeep_server.api.http.server import HttpServer

        app = App(
            self._config, self._methods, self.invoker, self._guard, lambda: self.health.is_ready
        )
        self._ports.append(http := HttpServer(app))
        return await http.start(address, self._config.server.tls, shares_port=self._shares_ports)

    async def close_ports(self, grace: float = 0) -> None:
        await asyncio.gather(*(port.stop(grace) for port in self._ports))

    def start(self) -> None:
        """Starts the loops that run for as long as the server does."""
        store, leases, spawn = self.store, self.leases, self.background.spawn
        store.watch_disk(self.readiness.disk_changed)
        rules = partial(self.quotas.claim_rules, self.files.home, self._config.server.lease_seconds)
        expect = self.timer.expect, self.erasures.expect
        spawn(Scheduler(store, leases, self.quotas, self.engine, self.alarm, rules, *expect).run())
        spawn(self.timer.run())
        spawn(self.sessions.streams.keep_alive())
        spawn(self.observer.watch(store, leases))
        spawn(self.files.sweep())
        spawn(self.delivery.tail.run())
        spawn(keep_outbox(store, self._config.store.feed_retention, self._config.webhooks))
        self.delivery.webhooks.start(self.background)
        spawn(self._checker.models.figures.lists.load())
        spawn(self.creator.sweep())
        spawn(self.indexer.run())
        spawn(self.user_quotas.sweep())
        self.sessions.queries.turns.start_indexing()
        if (kept := self._config.store.retention) is not None:
            spawn(Retention(store, leases, self.releases, kept).run())
        spawn(Retention(store, leases, self.releases, replay_seconds(kept), REPLAYS).run())
        if (cluster := store.cluster) and self.mirror:
            notices = Notices(
                cluster,
                self.trees,
                self.engine,
                self.mirror,
                self.alarm,
                self.background,
                self.queue_notices.notify_all,
                self._trees_changed_elsewhere,
            )
            cluster.listen(notices)
            spawn(notices.poll())
            spawn(Renewals(cluster, leases, self.readiness, notices.trees_changed).run())
            spawn(self.mirror.publish())
