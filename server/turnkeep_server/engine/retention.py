"""Releases sessions that have been idle for longer than the operator keeps them."""

import asyncio
import contextlib
from collections import deque
from dataclasses import replace

import structlog

from turnkeep import v1
from turnkeep_server.base import limits
from turnkeep_server.base.errors import Refusal
from turnkeep_server.core.log import lifecycle
from turnkeep_server.core.log.records import micros, set_time
from turnkeep_server.core.log.state import SessionState
from turnkeep_server.engine.engine import Engine
from turnkeep_server.store.rows import SessionQuery

log = structlog.get_logger()

BATCH = 32
BETWEEN_BATCHES_SECONDS = 0.05
LONGEST_NAP_SECONDS = 60.0
_AT_REST = sorted({lifecycle.IDLE, lifecycle.STOPPED, *lifecycle.GROUPS["Ended"]})


class Retention:
    def __init__(self, engine: Engine, seconds: float) -> None:
        self._engine = engine
        self._seconds = seconds
        self._kept = round(seconds * limits.SECOND)

    def show_expiry(self, session: v1.Session) -> None:
        if session.state in _AT_REST and not session.parent_session_id:
            set_time(session.expire_time, micros(session.state_time) + self._kept)

    async def run(self) -> None:
        while not self._engine.leases.draining:
            try:
                await self._sweep()
            except Refusal:
                pass  # The store is away, which others report.
            except Exception:
                log.exception("could not release expired sessions")
            await asyncio.sleep(min(max(self._seconds / 10, 0.1), LONGEST_NAP_SECONDS))

    async def _sweep(self) -> None:
        """A batch for each owner in turn, going on past any session that will not go."""
        store = self._engine.store
        cutoff = store.now() - self._kept
        queries = deque(
            SessionQuery(owner, BATCH, limits.PAGE_BYTES, _AT_REST, state_before=cutoff)
            for owner in await store.owners()
        )
        while queries and not self._engine.leases.draining:
            rows, has_more = await store.sessions(query := queries.popleft())
            if has_more:
                queries.append(replace(query, before_position=rows[-1].position))
            ids = [v1.Session.FromString(row.summary).session_id for row in rows]
            if count := sum(await asyncio.gather(*(self._release(each, cutoff) for each in ids))):
                log.info("released expired sessions", owner=query.owner, count=count)
                await asyncio.sleep(BETWEEN_BATCHES_SECONDS * count / BATCH)

    async def _release(self, session_id: str, cutoff: int) -> bool:
        def is_expired(root: SessionState) -> bool:
            return not root.open_turns and root.state_time < cutoff

        with self._engine.trees.pinned(session_id) as live, contextlib.suppress(Refusal):
            return await self._engine.delete(live, only_if=is_expired)
        return False
