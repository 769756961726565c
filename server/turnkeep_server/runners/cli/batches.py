"""Commits what happens in a CLI's turn, in order and in batches."""

import asyncio
from collections.abc import Callable
from functools import partial

from turnkeep_server.base import limits
from turnkeep_server.core.log.state import SessionState, Turn
from turnkeep_server.core.rules import work
from turnkeep_server.core.rules.change import Change
from turnkeep_server.engine.job import Job

Entry = Callable[[Change, SessionState, Turn], None]

BATCH_ENTRIES = 256
BATCH_BYTES = 1 * limits.MIB


class Batches:
    """`write` must run beside whatever adds to it."""

    def __init__(self, job: Job, item: work.Consult) -> None:
        self.session_id = item.session_id
        self.is_parking = False  # The CLI is being stopped, though its turn goes on.
        self._job = job
        self._item = item
        self._entries: list[Entry] = []
        self._bytes = 0
        self._added = asyncio.Event()
        self._has_room = asyncio.Event()
        self._stored = asyncio.Event()
        self._has_room.set()
        self._stored.set()
        self._is_closed = False

    @property
    def session(self) -> SessionState:
        return self._job.live.tree.session(self.session_id)

    @property
    def turn(self) -> Turn | None:
        turn = self.session.active
        return turn if turn is not None and turn.id == self._item.turn_id else None

    async def has_room(self) -> None:
        await self._has_room.wait()

    def waiting(self, reason: str) -> None:
        self.add(lambda change, session, _: change.announce(session, wait_reason=reason))

    def add(self, entry: Entry, size: int = 0) -> None:
        if self._is_closed:
            return
        self._entries.append(entry)
        self._bytes += size
        self._stored.clear()
        self._added.set()
        if len(self._entries) >= BATCH_ENTRIES or self._bytes >= BATCH_BYTES:
            self._has_room.clear()

    async def flush(self) -> None:
        await self._stored.wait()

    async def write(self) -> None:
        """Runs until it is cancelled."""
        try:
            while True:
                await self._added.wait()
                entries, self._entries, self._bytes = self._entries, [], 0
                self._added.clear()
                self._has_room.set()
                batch = self.turn.batch + 1 if self.turn else 0
                await self._job.record(partial(self._apply, batch, entries))
                if not self._entries:
                    self._stored.set()
        finally:
            # A CLI that is being stopped still reports, and must not wait for a writer.
            self._has_room.set()
            self._stored.set()
            self._is_closed = True

    def _apply(self, batch: int, entries: list[Entry], change: Change) -> None:
        session = change.session(self.session_id)
        turn = session.active
        # The number tells a batch whose commit landed, though its reply was lost.
        if turn is not None and turn.id == self._item.turn_id and turn.batch < batch:
            change.edits[session.id].batch = batch
            for entry in entries:
                entry(change, session, turn)
