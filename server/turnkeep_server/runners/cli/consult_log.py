"""Records what an agent CLI reports, in batches, and slows the CLI down if the store is behind."""

import asyncio
from collections.abc import Callable
from functools import partial

from turnkeep import v1
from turnkeep_server.backends.backend import BackendEvent, Decision
from turnkeep_server.base import limits
from turnkeep_server.config.providers import Price
from turnkeep_server.core.log.state import SessionState, Turn
from turnkeep_server.core.rules import consults, work
from turnkeep_server.core.rules.change import Change
from turnkeep_server.engine.blobs import whole_blob
from turnkeep_server.engine.draft import REASONING, TEXT
from turnkeep_server.engine.job import Job
from turnkeep_server.models.prices import cost_of
from turnkeep_server.stored.v1.record_pb2 import Control

Entry = Callable[[Change, SessionState, Turn], None]

BATCH_ENTRIES = 256
BATCH_BYTES = 1 * limits.MIB


class ConsultLog:
    """The `Receiver` of one consult. `write` must run beside it."""

    def __init__(self, job: Job, item: work.Consult, price: Price | None) -> None:
        self._price = price
        self._job = job
        self._item = item
        self._entries: list[Entry] = []
        self._bytes = 0
        self._added = asyncio.Event()
        self._has_room = asyncio.Event()
        self._stored = asyncio.Event()
        self._has_room.set()
        self._stored.set()
        self._approvals = 0
        self._is_closed = False

    @property
    def turn(self) -> Turn | None:
        turn = self._job.live.tree.session(self._item.session_id).active
        return turn if turn is not None and turn.id == self._item.turn_id else None

    async def text(self, delta: str) -> None:
        self._add_to_draft(TEXT, delta)

    async def reasoning(self, delta: str) -> None:
        self._add_to_draft(REASONING, delta)

    async def message_end(self) -> None:
        self.add(consults.end_message)
        await self.flush()

    async def event(self, event: BackendEvent) -> None:
        given = v1.BackendEvent(
            channel=v1.BackendChannel.Value(f"BACKEND_CHANNEL_{event.channel.upper()}"),
            item_id=event.item_id,
            text=event.text,
            raw_json=event.raw_json,
        )
        self.add(partial(consults.report, given=given), len(event.text) + len(event.raw_json))
        await self._has_room.wait()

    async def session(self, session_id: str) -> None:
        self.add(partial(consults.note, control=Control(backend_session_id=session_id)))

    async def usage(self, usage: v1.Usage) -> None:
        if self._price is not None:
            usage.cost_micros = cost_of(usage, self._price)
        self.add(partial(consults.note, control=Control(usage=usage)))

    async def approve(self, name: str, arguments_json: str, action: v1.Action | None) -> Decision:
        self._approvals += 1
        call_id = f"call_{self._item.turn_id[-16:]}_0_{self._approvals}"
        call = v1.ToolCall(id=call_id, name=name, arguments_json=arguments_json, action=action)
        self.add(partial(consults.ask, given=call))
        try:
            while (turn := self.turn) is not None and call_id not in turn.decisions:
                await self._job.live.changed()
        except asyncio.CancelledError:
            self.add(partial(consults.withdraw, call_id=call_id))
            raise
        if turn is None:
            return Decision(False, "the turn has ended")
        decided = turn.decisions[call_id]
        edit = decided.call.arguments_json if decided.edited else ""
        if decided.edited and (blob_id := decided.call.arguments_blob_id):
            edit = (await whole_blob(self._job, self._item.session_id, blob_id)).decode()
        return Decision(decided.allow, decided.reason, edit)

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
        session = change.session(self._item.session_id)
        turn = session.active
        # The number tells a batch whose commit landed, though its reply was lost.
        if turn is not None and turn.id == self._item.turn_id and turn.batch < batch:
            change.edits[session.id].batch = batch
            for entry in entries:
                entry(change, session, turn)

    def _add_to_draft(self, channel: v1.DeltaChannel.ValueType, delta: str) -> None:
        draft = self._job.live.drafts.get(self._item.session_id)
        if draft is not None and draft.turn_id == self._item.turn_id and self._job.is_current:
            draft.add(channel, delta)
