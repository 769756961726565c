"""Living beside other replicas: renewing leases, and hearing of their commits and drafts."""

import asyncio
import math
import time
from collections.abc import Awaitable, Callable, Collection

import structlog

from turnkeep_server.base.errors import Refusal
from turnkeep_server.engine.cluster.mirror import DraftMirror
from turnkeep_server.engine.engine import Engine
from turnkeep_server.engine.live import LiveTree
from turnkeep_server.engine.scheduler import Scheduler
from turnkeep_server.store.store import Cluster

log = structlog.get_logger()

POLL_SECONDS = 1.0


class Replicas:
    def __init__(
        self,
        engine: Engine,
        cluster: Cluster,
        scheduler: Scheduler,
        set_ready: Callable[[bool], Awaitable[None]],
        on_calls_waiting: Callable[[], None],
    ) -> None:
        self._engine = engine
        self._cluster = cluster
        self._scheduler = scheduler
        self._set_ready = set_ready
        self._on_calls_waiting = on_calls_waiting
        self._reachable = True
        self._behind: dict[str, bool] = {}  # Being read; true if it has changed again since.
        self.on_trees_changed: Callable[[Collection[str]], None] = lambda _: None
        self.mirror = DraftMirror(engine, cluster)

    def start(self) -> None:
        self._cluster.listen(self)
        for loop in (self._renew_leases(), self._poll(), self.mirror.publish()):
            self._engine.background.spawn(loop)

    def trees_changed(self, root_ids: Collection[str]) -> None:
        self.on_trees_changed(root_ids)
        for root_id in root_ids:
            if root_id in self._engine.trees.in_use:
                is_reading = root_id in self._behind
                self._behind[root_id] = True
                if not is_reading:
                    self._engine.background.spawn(self._catch_up(self._engine.trees.pin(root_id)))

    def history_changed(self) -> None:
        self._engine.trees.doubt_all()
        self.trees_changed(list(self._engine.trees.in_use))

    def work_waiting(self) -> None:
        self._scheduler.wake()

    def calls_waiting(self) -> None:
        self._on_calls_waiting()

    def drafts_wanted(self, root_ids: Collection[str]) -> None:
        self.mirror.wanted(root_ids)

    def drafts_changed(self, root_ids: Collection[str]) -> None:
        self.mirror.changed(root_ids)

    async def _catch_up(self, live: LiveTree) -> None:
        try:
            while self._behind[live.root_id]:
                self._behind[live.root_id] = False
                await self._engine.catch_up(live)
            self.mirror.follow(live)
        finally:
            del self._behind[live.root_id]
            self._engine.trees.unpin(live)

    async def _renew_leases(self) -> None:
        leases = self._engine.leases
        while True:
            await asyncio.sleep(min(POLL_SECONDS, self._cluster.lease_seconds / 5))
            held = [(live, live.lease) for live in leases.held.values() if live.lease]
            asked_at = time.monotonic()
            try:
                renewed = await self._cluster.renew([live.root_id for live, _ in held])
            except Refusal as refusal:
                await self._note_reachable(False, refusal.whole_problem)
                continue
            except Exception:
                log.exception("could not renew leases")
                await self._note_reachable(False, "it does not renew leases")
                continue
            await self._note_reachable(True, "")
            for live, lease in held:
                if renewed.get(live.root_id) == lease.generation:
                    had_lapsed = time.monotonic() > lease.trusted_until
                    lease.trusted_until = leases.trust_from(asked_at)
                    if had_lapsed:
                        live.wake()
                elif live.lease is lease:
                    lease.trusted_until = -math.inf  # Reading the log may take a while.
                    self.trees_changed([live.root_id])

    async def _note_reachable(self, reachable: bool, why: str) -> None:
        if reachable != self._reachable:
            self._reachable = reachable
            await self._set_ready(reachable and not self._engine.leases.draining)
            if reachable:
                self._engine.reachable_since = self._engine.store.now()
                log.info("the store is back")
            else:
                log.warning("the store is unreachable", why=why)

    async def _poll(self) -> None:
        """Covers for notices that were lost."""
        in_use = self._engine.trees.in_use
        while True:
            await asyncio.sleep(POLL_SECONDS)
            watched = {
                live: live.head.version
                for live in in_use.values()
                if live.head.version and not live.gone
            }
            if not watched:
                continue
            try:
                versions = await self._cluster.versions([live.root_id for live in watched])
            except Refusal:
                continue
            except Exception:
                log.exception("could not poll for changes")
                continue
            for live, known in watched.items():
                # A version below the one known before the query means that commits were lost.
                if live.stale or not known <= versions.get(live.root_id, 0) <= live.head.version:
                    self.trees_changed([live.root_id])
                else:
                    self.mirror.follow(live)
