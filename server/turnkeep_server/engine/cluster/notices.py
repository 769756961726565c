"""Acts on what other replicas do: their commits, their drafts, and the work that they leave."""

import asyncio
from collections.abc import Callable, Collection
from dataclasses import dataclass, field

import structlog

from turnkeep_server.base.errors import Refusal
from turnkeep_server.engine.background import Background
from turnkeep_server.engine.cluster.mirror import DraftMirror
from turnkeep_server.engine.engine import Engine
from turnkeep_server.engine.resident.live import LiveTree
from turnkeep_server.engine.resident.trees import Trees
from turnkeep_server.engine.upkeep.alarm import Alarm
from turnkeep_server.store.store import Cluster

log = structlog.get_logger()

POLL_SECONDS = 1.0


@dataclass(frozen=True)
class Notices:
    """The store's `Listener`."""

    _cluster: Cluster
    _trees: Trees
    _engine: Engine
    _mirror: DraftMirror
    _alarm: Alarm
    _background: Background
    _on_calls_waiting: Callable[[], None]
    _on_trees_changed: Callable[[Collection[str]], None]
    # The trees that are being read; true for one that has changed again since.
    _behind: dict[str, bool] = field(default_factory=dict)

    def trees_changed(self, root_ids: Collection[str]) -> None:
        self._on_trees_changed(root_ids)
        for root_id in root_ids:
            if root_id in self._trees.in_use:
                is_reading = root_id in self._behind
                self._behind[root_id] = True
                if not is_reading:
                    self._background.spawn(self._catch_up(self._trees.pin(root_id)))

    def history_changed(self) -> None:
        self._trees.doubt_all()
        self.trees_changed(list(self._trees.in_use))

    def work_waiting(self) -> None:
        self._alarm.ring()

    def calls_waiting(self) -> None:
        self._on_calls_waiting()

    def drafts_wanted(self, root_ids: Collection[str]) -> None:
        self._mirror.wanted(root_ids)

    def drafts_changed(self, root_ids: Collection[str]) -> None:
        self._mirror.changed(root_ids)

    async def _catch_up(self, live: LiveTree) -> None:
        try:
            while self._behind[live.root_id]:
                self._behind[live.root_id] = False
                async with live.lock:
                    await self._engine.refresh(live)
            self._mirror.follow(live)
        finally:
            del self._behind[live.root_id]
            self._trees.unpin(live)

    async def poll(self) -> None:
        """Looks for changes now and then, since any notice may be lost."""
        in_use = self._trees.in_use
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
                    self._mirror.follow(live)
