"""Releases sessions that have been idle for longer than the operator keeps them."""

import asyncio
import contextlib
from collections import deque
from dataclasses import dataclass, replace

import structlog

from turnkeep import v1
from turnkeep_server.base import limits
from turnkeep_server.base.errors import Refusal
from turnkeep_server.core.log import lifecycle, views
from turnkeep_server.core.log.state import SessionState
from turnkeep_server.engine.leases import Leases
from turnkeep_server.engine.releases import Releases
from turnkeep_server.store.rows import SessionQuery
from turnkeep_server.store.store import Store

log = structlog.get_logger()

BATCH = 32
BETWEEN_BATCHES_SECONDS = 0.05
LONGEST_NAP_SECONDS = 60.0


def replay_seconds(retention: float | None) -> float:
    return min(retention or limits.REPLAY_SECONDS, limits.REPLAY_SECONDS)


@dataclass(frozen=True)
class Retention:
    _store: Store
    _leases: Leases
    _releases: Releases
    _seconds: float
    _parent_id: str = ""  # Under which its sessions are listed.

    async def run(self) -> None:
        while not self._leases.is_draining:
            try:
                await self._sweep()
            except Refusal:
                pass  # The store is away, which others report.
            except Exception:
                log.exception("could not release expired sessions")
            await asyncio.sleep(min(max(self._seconds / 10, 0.1), LONGEST_NAP_SECONDS))

    async def _sweep(self) -> None:
        """A batch for each owner in turn, going on past any session that will not go."""
        store = self._store
        cutoff = store.now() - round(self._seconds * limits.SECOND)
        expired = SessionQuery("", BATCH, limits.PAGE_BYTES, sorted(lifecycle.AT_REST))
        expired = replace(expired, state_before=cutoff, parent_id=self._parent_id)
        queries = deque(replace(expired, owner=owner) for owner in await store.owners())
        while queries and not self._leases.is_draining:
            rows, has_more = await store.sessions(query := queries.popleft())
            if has_more:
                queries.append(replace(query, before_position=rows[-1].position))
            found = (v1.Session.FromString(row.summary) for row in rows)
            ids = [each.session_id for each in found if views.is_at_rest(each)]
            if count := sum(await asyncio.gather(*(self._release(each, cutoff) for each in ids))):
                log.info("released expired sessions", owner=query.owner, count=count)
                await asyncio.sleep(BETWEEN_BATCHES_SECONDS * count / BATCH)

    async def _release(self, session_id: str, cutoff: int) -> bool:
        def is_expired(root: SessionState) -> bool:
            return views.is_at_rest(views.summary_of(root)) and root.state_time < cutoff

        with contextlib.suppress(Refusal):
            return await self._releases.release(session_id, only_if=is_expired)
        return False
