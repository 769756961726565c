"""Stores a change in one commit, and then makes the live tree and its lease show it."""

import time
from collections.abc import Callable, Sequence
from contextlib import nullcontext
from dataclasses import dataclass

from turnkeep_server.core.log import views
from turnkeep_server.core.log.head import Head
from turnkeep_server.core.log.turn_index import TurnEntries, TurnEntry
from turnkeep_server.core.rules import workers
from turnkeep_server.core.rules.change import Change, Edit
from turnkeep_server.core.rules.commands import control
from turnkeep_server.core.rules.summaries import heads, tallies, usage
from turnkeep_server.engine.leases import Leases
from turnkeep_server.engine.quotas import Quotas
from turnkeep_server.engine.resident.live import LiveTree
from turnkeep_server.engine.resident.trees import Trees
from turnkeep_server.store.outbox.rows import Outgoing
from turnkeep_server.store.rows import Append, Commit, NewSession, Receipt
from turnkeep_server.store.store import Store


@dataclass(slots=True)
class Committed:
    change: Change
    commit: Commit
    seconds: float  # That the store took.


CommitListener = Callable[[Committed], None]


class NoRoomForLowPriority(Exception):
    """What room the server has left is kept for turns of normal priority."""


class OwnerAtLimit(Exception):
    """Nothing was stored, because the change would start more work than its owner may have."""


class Committer:
    def __init__(
        self,
        store: Store,
        trees: Trees,
        leases: Leases,
        quotas: Quotas,
        home: str,
        outgoing: Callable[[Change], Outgoing | None],
        listeners: Sequence[CommitListener],
    ) -> None:
        self._store = store
        self._trees = trees
        self._leases = leases
        self._quotas = quotas
        self._home = home
        self._outgoing = outgoing
        self._listeners = listeners

    async def commit(self, live: LiveTree, change: Change, receipt: Receipt | None) -> bool:
        """False if there was nothing to store.

        Raises `Conflict`, `NoRoomForLowPriority` and `OwnerAtLimit`.
        """
        commit = self._commit_for(change, live.head, receipt)
        head = commit.head
        if not (commit.appends or receipt or head.holder != live.head.holder):
            return False
        takes_lease = live.lease is None and change.circumstances.can_run and bool(head.holder)
        if takes_lease and head.is_low_priority and not self._leases.may_take_low_priority:
            raise NoRoomForLowPriority
        most = takes_lease and self._quotas.limits(head.owner).max_running_turns
        queues = change.admits and commit.tallies.get(tallies.QUEUED, 0) > 0
        self._leases.reserve(takes_lease)
        try:
            if most or queues:
                to_queue = self._quotas.room_to_queue(head.owner) if queues else nullcontext()
                to_run = self._quotas.room_to_run(head, most) if most else nullcontext(True)
                async with to_queue, to_run as has_room:
                    if not has_room:
                        raise OwnerAtLimit
                    committed = await self._write(live, change, commit, takes_lease)
            else:
                committed = await self._write(live, change, commit, takes_lease)
        finally:
            self._leases.unreserve(takes_lease)
        for listener in self._listeners:
            listener(committed)
        return True

    async def _write(
        self, live: LiveTree, change: Change, commit: Commit, takes_lease: bool
    ) -> Committed:
        asked_at = time.monotonic()
        try:
            await self._store.commit(commit)
        except BaseException:
            live.stale = not change.is_first  # It may have landed all the same.
            raise
        live.adopt(change, commit.head)
        self._trees.weigh(live)
        if takes_lease:
            self._leases.take(live, commit.head.generation, asked_at)
        elif not commit.head.holder:
            self._leases.drop(live)
        return Committed(change, commit, time.monotonic() - asked_at)

    def _commit_for(self, change: Change, before: Head, receipt: Receipt | None) -> Commit:
        head, wake_time = heads.after(change, before, self._store.replica, self._home)
        queued = workers.queued_calls(change)
        was_queued = [] if change.is_first else workers.queued_calls(change.tree)
        return Commit(
            head,
            [_append_for(change, edit) for edit in change.edits.values() if edit.records],
            wake_time,
            receipt,
            queued_calls=None if queued == was_queued else queued,
            tallies=tallies.added_by(change),
            winds_down=control.winds_down(change),
            outgoing=self._outgoing(change),
        )


def _append_for(change: Change, edit: Edit) -> Append:
    state = edit.state
    summary = views.summary_of(state)
    first_sequence = state.sequence - len(edit.records) + 1
    origin = state.origin
    is_new = first_sequence == 1 or origin is not change.tree.session(state.id).origin
    return Append(
        session_id=state.id,
        first_sequence=first_sequence,
        records=edit.encoded,
        state=state.state,
        state_time=state.state_time,
        has_pending_approvals=bool(summary.pending_approvals),
        config_sequence=state.config_sequence,
        summary=summary.SerializeToString(),
        blobs=edit.blobs,
        new=NewSession.of(origin) if is_new else None,
        turns=() if origin.parent_session_id or state.is_replay else _turn_entries(change, edit),
        usage=usage.entries_for(change, edit),
    )


def _turn_entries(change: Change, edit: Edit) -> list[TurnEntry]:
    entries = TurnEntries(change.ledger(edit.state).turns)
    for record in edit.records:
        entries.read(record.event)
    return entries.all()
