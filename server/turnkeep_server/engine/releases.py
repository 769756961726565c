"""Deletes trees from the store, even those whose logs can no longer be folded."""

import itertools
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, replace

from turnkeep import v1
from turnkeep_server.base import limits
from turnkeep_server.core.log import lifecycle, views
from turnkeep_server.core.log.head import Head
from turnkeep_server.core.log.state import SessionState
from turnkeep_server.core.rules.summaries import tallies
from turnkeep_server.engine.engine import Engine
from turnkeep_server.engine.leases import Leases
from turnkeep_server.engine.resident.live import LiveTree
from turnkeep_server.engine.resident.loading import Unreadable
from turnkeep_server.engine.resident.trees import Trees
from turnkeep_server.engine.retries import before_retry
from turnkeep_server.store.rows import SessionQuery
from turnkeep_server.store.store import Conflict, Store

Test = Callable[[SessionState], bool]


@dataclass(frozen=True)
class Releases:
    _store: Store
    _trees: Trees
    _leases: Leases
    _engine: Engine
    _on_release: Callable[[str], Awaitable[None]]

    async def release(
        self, root_id: str, owner: str | None = None, only_if: Test = lambda _: True
    ) -> bool:
        """Returns false if the tree was already gone, or its root fails the test."""
        with self._trees.pinned(root_id) as live:
            async with live.lock:
                if not await self._delete(live, owner, only_if):
                    return False
                live.gone = True
                self._leases.drop(live)
                live.wake()
                await self._on_release(root_id)
                return True

    async def _delete(self, live: LiveTree, owner: str | None, only_if: Test) -> bool:
        for conflicts in itertools.count():
            await before_retry(conflicts)
            try:
                await self._engine.refresh(live, owner)
                if live.gone or not only_if(live.tree.root):
                    return False
                head, root = live.head, views.summary_of(live.tree.root)
            except Unreadable as damage:
                head, root = damage.head, await self._as_listed(damage.head)
            try:
                await self._store.release(
                    head.root_id, head.version, tallies.added_by_release(root)
                )
                break
            except Conflict:
                continue
            except BaseException:
                live.stale = True
                raise
        return True

    async def _as_listed(self, head: Head) -> v1.Session:
        """The root of a tree that cannot be folded, if it has a turn that has not ended."""
        states = sorted(lifecycle.UNFINISHED)
        query = SessionQuery(head.owner, limits.PAGE_SIZE, limits.PAGE_BYTES, states)
        has_more = True
        while has_more:
            rows, has_more = await self._store.sessions(query)
            for row in rows:
                if (root := v1.Session.FromString(row.summary)).session_id == head.root_id:
                    return root
                query = replace(query, before_position=row.position)
        return v1.Session()
