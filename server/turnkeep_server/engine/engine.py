"""The one path by which a tree changes: decide, commit, then start and stop work to match."""

import asyncio
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from dataclasses import dataclass
from typing import Generic, TypeVar

import structlog

from turnkeep import v1
from turnkeep_server.base.errors import Refusal, session_not_found
from turnkeep_server.core.log.head import Head
from turnkeep_server.core.log.tree import root_of
from turnkeep_server.core.rules import background, progress, work
from turnkeep_server.core.rules.change import Change, Circumstances
from turnkeep_server.core.rules.configs.agents import AgentNeeded, Agents
from turnkeep_server.engine.background import Background
from turnkeep_server.engine.commits import Committer, NoRoomForLowPriority, OwnerAtLimit
from turnkeep_server.engine.job import STORE_RETRY_SECONDS, STORE_TROUBLE, Decide, Job
from turnkeep_server.engine.leases import Leases
from turnkeep_server.engine.resident.live import Lease, LiveTree
from turnkeep_server.engine.resident.loading import Loader
from turnkeep_server.engine.resident.trees import Trees
from turnkeep_server.engine.retries import before_retry
from turnkeep_server.engine.surroundings import Surroundings
from turnkeep_server.engine.tasks import Tasks
from turnkeep_server.store.rows import Receipt
from turnkeep_server.store.store import Conflict, Store

T = TypeVar("T")
log = structlog.get_logger()


@dataclass(slots=True)
class Command(Generic[T]):
    decide: Callable[[Change], T]  # It may be called several times, so it changes nothing else.
    receipt: Callable[[T], Receipt] | None = None  # Stored with the change, for its `request_id`.
    may_revoke: bool = False  # Takes the tree from a holder that has stopped answering.
    agents: Agents | None = None  # With the stored ones that its caller has just read.
    check: Callable[[Change], None] | None = None  # Sees the whole change, and may refuse it.


class _Unconfirmed(Exception):
    """The decision stored nothing, so no commit has shown that it was made on the latest log."""


class _LeaseLost(Exception):
    pass


@dataclass(frozen=True)
class Engine:
    _store: Store
    _trees: Trees
    _loader: Loader
    _leases: Leases
    _surroundings: Surroundings
    _committer: Committer
    _tasks: Tasks
    _background: Background

    @asynccontextmanager
    async def opened(
        self, owner: str, session_id: str, *, current: bool = True
    ) -> AsyncIterator[LiveTree]:
        """Pins an owner's session's tree. A command need not have it `current`; a read must."""
        with self._trees.pinned(root_of(session_id)) as live:
            if live.head.version and live.head.owner != owner:
                raise session_not_found()
            # A commit can be found in the store a moment before its tree has adopted it.
            may_be_behind = self._store.cluster is not None or live.lock.locked()
            if live.stale or session_id not in live.tree.sessions or (current and may_be_behind):
                async with live.lock:
                    await self.refresh(live, owner)
            if live.head.owner != owner:
                raise session_not_found()
            live.folded(session_id)
            yield live

    async def run(self, live: LiveTree, command: Command[T]) -> T:
        """Carries out a caller's command. Cancelling the caller cannot part it from its effects.

        Raises `Conflict` if the request id or a new session's key may have been taken meanwhile.
        """

        async def locked() -> T:
            try:
                async with live.lock:
                    return await self._change(live, command)
            finally:
                self._trees.unpin(live)

        self._trees.pin(live.root_id)
        return await self._background.shielded(locked())

    async def _change(self, live: LiveTree, command: Command[T]) -> T:
        """Tries the command until it holds. Each `except` is one reason to decide again."""
        is_latest = self._store.cluster is None or not live.head.version
        has_room = owner_has_room = True
        agents, attempt = command.agents, 0
        while True:
            is_latest |= live.stale
            await self._prepare(live)
            circumstances = self._surroundings.of(
                live,
                agents,
                has_room=has_room,
                owner_has_room=owner_has_room,
                may_revoke=command.may_revoke,
            )
            try:
                outcome = await self._decide_and_commit(live, command, circumstances, is_latest)
                break
            except AgentNeeded as needed:  # Nothing has gone wrong, so it counts as no attempt.
                known = circumstances.agents
                agents = await self._surroundings.read_agent(live, known, needed.reference)
                continue
            except Conflict:  # Another server's commit came first.
                if command.receipt is not None or not live.head.version:
                    raise
            except OwnerAtLimit:  # The turn must wait, not start.
                owner_has_room = False
            except NoRoomForLowPriority:
                has_room = False
            except _Unconfirmed:
                live.stale = True
            agents, attempt = command.agents, attempt + 1
            await before_retry(attempt)
        if live.lease is not None:
            self._tasks.match(self._job(live, live.lease), circumstances)
        return outcome

    async def _prepare(self, live: LiveTree) -> None:
        if live.stale:
            await self.refresh(live)
        if live.gone:
            raise session_not_found()
        root = live.tree.root if live.head.version else None
        if root and (root.background or (root.active and root.active.calls)):
            await self._surroundings.read_heartbeats(live)

    async def _decide_and_commit(
        self, live: LiveTree, command: Command[T], circumstances: Circumstances, is_latest: bool
    ) -> T:
        # A decision that stores a partial reply freezes its draft, which flows again afterwards.
        stay_frozen = len(live.frozen)
        change = Change(live.tree, circumstances)
        try:
            outcome = _decide(live, change, command)
            receipt = command.receipt(outcome) if command.receipt else None
            if not await self._committer.commit(live, change, receipt) and not is_latest:
                raise _Unconfirmed
            return outcome
        except Refusal as refusal:
            if refusal.reason == v1.ERROR_REASON_STORE_UNAVAILABLE and self._store.cluster:
                stay_frozen = len(live.frozen)  # The commit may yet land, with the reply in it.
            if is_latest or refusal.reason in STORE_TROUBLE:
                raise
            raise _Unconfirmed from None
        finally:
            live.thaw(stay_frozen)

    async def refresh(self, live: LiveTree, owner: str | None = None) -> None:
        """Reads what other servers have written, and acts on it. Hold the tree's lock."""
        version, tree = live.head.version, live.tree
        await self._loader.refresh(live, owner)
        if version and live.tree is not tree:
            self._leases.drop(live)  # Its tasks do work that the store no longer knows of.
        if self._leases.follow_head(live) or live.head.version != version:
            self.advance_soon(live)

    async def take_claimed(self, head: Head, asked_at: float) -> None:
        """Goes on with a tree whose lease the scheduler has claimed."""
        with self._trees.pinned(head.root_id) as live:
            async with live.lock:
                if live.lease is None or live.lease.generation < head.generation:
                    live.stale = True
                    self._leases.take(live, head.generation, asked_at).recovering = True
                    self.advance_soon(live)

    def advance_soon(self, live: LiveTree) -> None:
        if live.lease is not None:
            self._tasks.advance_soon(self._job(live, live.lease))

    def _job(self, live: LiveTree, lease: Lease) -> Job:
        return Job(live, self._store, lease, self._record)

    async def _record(self, live: LiveTree, lease: Lease, decide: Decide) -> None:
        """A change by the lease's holder, which has no caller to retry it."""

        def fenced(change: Change) -> None:
            if live.lease is not lease:
                raise _LeaseLost
            decide(change)

        has_warned = False
        while live.lease is lease:
            try:
                with self._trees.pinned(live.root_id):
                    async with live.lock:
                        await self._change(live, Command(fenced))
                return
            except _LeaseLost:
                return
            except Refusal as refusal:
                about = {"session_id": live.root_id, "why": refusal.whole_problem}
                if refusal.reason not in STORE_TROUBLE:
                    if live.lease is lease:
                        log.warning("gave up a lease", **about)
                        self._leases.drop(live)
                    return
                if not has_warned:
                    log.warning("waiting for the store", **about)
                    has_warned = True
            await asyncio.sleep(STORE_RETRY_SECONDS)


def _decide(live: LiveTree, change: Change, command: Command[T]) -> T:
    """Settles what an earlier failure left, applies the command, and takes the next steps."""
    if live.lease is not None and live.lease.broken:
        work.give_up(change, change.root)
    elif live.lease is not None and live.lease.recovering:
        background.recover(change, live.head.crashes)
        work.recover(change, live.head.crashes)
    outcome = command.decide(change)
    progress.advance(change, change.root)
    if command.check is not None:
        command.check(change)
    return outcome
