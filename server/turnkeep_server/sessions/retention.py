"""Releases sessions that have been idle for longer than the operator keeps them."""

import asyncio
import contextlib

import structlog

from turnkeep import v1
from turnkeep_server.core import lifecycle, limits
from turnkeep_server.core.errors import Refusal
from turnkeep_server.core.records import micros, set_time
from turnkeep_server.core.state import SessionState
from turnkeep_server.sessions.engine import Engine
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
            with contextlib.suppress(Refusal):
                owners = await self._engine.store.owners()
                while owners:
                    owners = [owner for owner in owners if await self._release_some(owner)]
                    await asyncio.sleep(BETWEEN_BATCHES_SECONDS)
            await asyncio.sleep(min(max(self._seconds / 10, 0.1), LONGEST_NAP_SECONDS))

    async def _release_some(self, owner: str) -> bool:
        cutoff = self._engine.store.now() - self._kept
        query = SessionQuery(owner, BATCH, limits.PAGE_BYTES, _AT_REST, state_before=cutoff)
        rows, _ = await self._engine.store.sessions(query)
        ids = [v1.Session.FromString(row.summary).session_id for row in rows]
        released = sum(await asyncio.gather(*(self._release(each, cutoff) for each in ids)))
        if released:
            log.info("released expired sessions", owner=owner, count=released)
        return bool(released)

    async def _release(self, session_id: str, cutoff: int) -> bool:
        def is_expired(root: SessionState) -> bool:
            return not root.open_turns and root.state_time < cutoff

        with self._engine.trees.pinned(session_id) as live, contextlib.suppress(Refusal):
            return await self._engine.delete(live, is_expired)
        return False
