"""The one path by which a tree changes: decide, commit, then start and stop work to match."""

import asyncio
import itertools
import math
import time
from collections.abc import Awaitable, Callable, Coroutine
from contextlib import nullcontext
from dataclasses import replace
from functools import partial
from typing import Any, TypeVar

import structlog

from turnkeep import v1
from turnkeep_server.base import limits
from turnkeep_server.base.errors import Refusal, session_not_found
from turnkeep_server.base.owner import current_owner
from turnkeep_server.config.schema import Config
from turnkeep_server.core.log import lifecycle, traces, views
from turnkeep_server.core.log.state import SessionState
from turnkeep_server.core.rules import progress, work, workers
from turnkeep_server.core.rules.agents import Agents
from turnkeep_server.core.rules.change import Beats, Change, Circumstances
from turnkeep_server.engine.background import Background
from turnkeep_server.engine.commits import commit_for, tallies_for_release
from turnkeep_server.engine.job import STORE_RETRY_SECONDS, STORE_TROUBLE, Job
from turnkeep_server.engine.leases import Leases
from turnkeep_server.engine.live import Lease, LiveTree
from turnkeep_server.engine.memory import Memory
from turnkeep_server.engine.quotas import QUEUED, Quotas
from turnkeep_server.engine.retries import before_retry
from turnkeep_server.engine.trees import Trees, Unreadable
from turnkeep_server.store.rows import Commit, Head, Receipt, SessionQuery
from turnkeep_server.store.store import Conflict, Store

T = TypeVar("T")
log = structlog.get_logger()

FAULT_RETRY_SECONDS = 10.0

Perform = Callable[[Job, work.Work], Coroutine[Any, Any, None]]


def _nothing(_: Change) -> None:
    """A decision that only lets time and other servers' commands take their course."""


class Engine:
    def __init__(
        self, store: Store, agents: Agents, perform: Perform, config: Config, home: str
    ) -> None:
        self.home = home
        self.is_operators_own = config.auth is None  # So errors may name paths and hosts.
        self.store = store
        self.agents = agents
        self.memory = Memory()
        self.trees = Trees(store, self.memory.trees)
        self.leases = Leases(store, self.trees, config.server.max_running_sessions)
        self.quotas = Quotas(store, config)
        self.background = Background()
        self.closed = False  # Streams and waits are to end, so that their callers go elsewhere.
        self.on_commit: Callable[[Commit], None] = lambda _: None
        self.observe: Callable[[Change, float], None] = lambda _change, _seconds: None
        self.on_delete: Callable[[str], Awaitable[None]] | None = None
        self.reachable_since = store.now()
        self._perform = perform

    async def command(
        self,
        live: LiveTree,
        decide: Callable[[Change], T],
        *,
        receipt: Callable[[T], Receipt] | None = None,
        revoke_lease: bool = False,
    ) -> T:
        """Runs in its own task, so cancelling the caller cannot part a commit from its effects.

        Raises `Conflict` if the request id or a new session's key may have been taken meanwhile.
        """

        async def locked() -> T:
            try:
                async with live.lock:
                    return await self._change(live, decide, receipt, revoke_lease)
            finally:
                self.trees.unpin(live)

        self.trees.pin(live.root_id)
        return await self.background.shielded(locked())

    async def record(
        self, live: LiveTree, lease: Lease, decide: Callable[[Change], object]
    ) -> None:
        """A write by the lease's holder. It outlasts the store's troubles, but not the lease."""

        def fenced(change: Change) -> None:
            if live.lease is not lease:
                raise _LeaseLost
            decide(change)

        warned = False
        while live.lease is lease:
            try:
                with self.trees.pinned(live.root_id):
                    async with live.lock:
                        await self._change(live, fenced, None, False)
                return
            except _LeaseLost:
                return
            except Refusal as refusal:
                if refusal.reason not in STORE_TROUBLE:
                    self._abandon(live, lease, refusal)
                    return
                if not warned:
                    log.warning("waiting for the store", session_id=live.root_id, why=str(refusal))
                    warned = True
            await asyncio.sleep(STORE_RETRY_SECONDS)

    async def create(
        self, root_id: str, build: Callable[[Change], Awaitable[None]], receipt: Receipt | None
    ) -> SessionState:
        """Makes an idle session. Nobody else knows its id yet, so `build` may take its time."""
        live = LiveTree(root_id)
        change = Change(live.tree, self._circumstances(live, False))
        await build(change)
        progress.advance(change, change.root)
        commit = commit_for(change, live.head, self.store.replica, self.home, revoking=False)
        commit.receipt = receipt
        await self.store.commit(commit)
        return change.root

    async def catch_up(self, live: LiveTree, owner: str | None = None) -> None:
        """Reads what other servers have written."""
        async with live.lock:
            await self._refresh(live, owner)

    def nudge(self, live: LiveTree) -> None:
        if live.lease is not None:
            self.background.spawn(self._record_or_break(live, live.lease, _nothing))

    async def _record_or_break(
        self, live: LiveTree, lease: Lease, decide: Callable[[Change], object]
    ) -> None:
        """For a decision that nobody waits for. Left failed, it would hang the turn."""
        while True:
            try:
                return await self.record(live, lease, decide)
            except Exception:
                log.exception("a session met a fault in the server", session_id=live.root_id)
            was_broken, lease.broken, decide = lease.broken, True, _nothing
            if was_broken:
                await asyncio.sleep(FAULT_RETRY_SECONDS)

    async def take_claimed(self, head: Head, asked_at: float) -> None:
        with self.trees.pinned(head.root_id) as live:
            async with live.lock:
                if live.lease is None or live.lease.generation < head.generation:
                    live.stale = True
                    self._recover(live, head.generation, asked_at)

    def _recover(self, live: LiveTree, generation: int, asked_at: float) -> None:
        self.leases.take(live, generation, asked_at).recovering = True
        self.nudge(live)

    async def delete(
        self,
        live: LiveTree,
        owner: str | None = None,
        only_if: Callable[[SessionState], bool] = lambda _: True,
    ) -> bool:
        """Returns false if the tree was already gone, or its root fails the test."""
        async with live.lock:
            for conflicts in itertools.count():
                await before_retry(conflicts)
                try:
                    await self._refresh(live, owner)
                    if live.gone or not only_if(live.tree.root):
                        return False
                    head, root = live.head, views.summary_of(live.tree.root)
                except Unreadable as damage:
                    head, root = damage.head, await self._as_listed(damage.head)
                try:
                    await self.store.release(live.root_id, head.version, tallies_for_release(root))
                except Conflict:
                    continue
                except BaseException:
                    live.stale = True
                    raise
                live.gone = True
                self.leases.drop(live)
                live.wake()
                if self.on_delete is not None:
                    await self.on_delete(live.root_id)
                break
        return True

    async def _as_listed(self, head: Head) -> v1.Session:
        """The root of a tree that cannot be folded, if it has a turn that has not ended."""
        busy = sorted(lifecycle.GROUPS["Working"] | lifecycle.NEEDS_CALLER)
        query, has_more = SessionQuery(head.owner, limits.PAGE_SIZE, limits.PAGE_BYTES, busy), True
        while has_more:
            rows, has_more = await self.store.sessions(query)
            for row in rows:
                if (root := v1.Session.FromString(row.summary)).session_id == head.root_id:
                    return root
                query = replace(query, before_position=row.position)
        return v1.Session()

    async def _refresh(self, live: LiveTree, owner: str | None = None) -> None:
        version, tree = live.head.version, live.tree
        await self.trees.refresh(live, owner)
        if version and live.tree is not tree:
            self.leases.drop(live)  # Its tasks do work that the store no longer knows of.
        self.leases.drop_if_lost(live)
        if live.lease is not None:
            if live.head.version != version:
                self.nudge(live)
        elif live.head.holder == self.store.replica and not (live.gone or self.leases.draining):
            # The commit or claim that took this lease got no reply.
            self._recover(live, live.head.generation, -math.inf)

    async def _hear_workers(self, live: LiveTree) -> None:
        """Reads heartbeats only once those that are known would make a worker count as lost."""
        beats = live.beats = replace(live.beats, audible_since=self.reachable_since)
        now, interval = self.store.now(), self.agents.heartbeat_interval
        lapse = workers.next_lapse(live.tree.root, live.tree.session, beats, interval)
        if lapse is not None and lapse <= now:
            live.beats = Beats(now, await self.store.beats(live.root_id), beats.audible_since)

    async def _change(
        self,
        live: LiveTree,
        decide: Callable[[Change], T],
        receipt: Callable[[T], Receipt] | None,
        revoke_lease: bool,
    ) -> T:
        # On a shared store a commit shows whether the fold was current. A refusal or a no-op
        # shows nothing, so it counts only once the log has been read again.
        current = self.store.cluster is None or not live.head.version
        owner_has_room, failures = True, -1
        while True:
            if failures := failures + 1:
                await before_retry(failures)
            if live.stale:
                await self._refresh(live)
                current = True
            if live.gone:
                raise session_not_found()
            if live.head.version and (turn := live.tree.root.active) and turn.calls:
                await self._hear_workers(live)
            flowing = [draft for draft in live.drafts.values() if not draft.frozen]
            revoking = revoke_lease and live.lease is None and bool(live.head.holder)
            change = Change(live.tree, self._circumstances(live, revoking))
            if not owner_has_room:
                change.world.can_run, change.world.cannot_run_because = False, "owner_limit"
            try:
                if live.lease is not None and live.lease.broken:
                    work.give_up(change, change.root)
                elif live.lease is not None and live.lease.recovering:
                    work.recover(change, live.head.crashes)
                outcome = decide(change)
                progress.advance(change, change.root)
                commit = commit_for(
                    change, live.head, self.store.replica, self.home, revoking=revoking
                )
                commit.receipt = receipt(outcome) if receipt else None
                if commit.appends or commit.receipt or commit.head.holder != live.head.holder:
                    if not await self._commit_within_quotas(live, change, commit):
                        owner_has_room = False
                        continue
                elif not current:
                    live.stale = True
                    continue
            except Conflict:
                if receipt is not None or not live.head.version:
                    raise
                continue
            except Refusal as refusal:
                if refusal.reason == v1.ERROR_REASON_STORE_UNAVAILABLE and self.store.cluster:
                    flowing = []  # The commit may yet land, with a partial reply in it.
                if current or refusal.reason in STORE_TROUBLE:
                    raise
                live.stale = True
                continue
            finally:
                for draft in flowing:
                    draft.frozen = False
            self._match_work(live, change.world)
            return outcome

    def _circumstances(self, live: LiveTree, revoking: bool) -> Circumstances:
        lease, head = live.lease, live.head
        # With no holder, work in flight needs recovery, which only a claim does.
        busy = lease is None and head.version and work.in_flight(live.tree.root, live.tree.session)
        elsewhere = bool(busy and head.holder and not revoking)
        away = self.store.cluster is not None and head.home not in ("", self.home)
        if lease is not None:
            can_run = not self.leases.draining
        else:
            can_run = self.leases.may_take and not (head.holder or busy or away)

        def draft(message_id: str) -> tuple[str, str] | None:
            if lease is None or lease.recovering:
                return None
            return next(
                (each.freeze() for each in live.drafts.values() if each.message_id == message_id),
                None,
            )

        return Circumstances(
            now=self.store.now(),
            agents=self.agents,
            generation=lease.generation if lease else head.generation + 1,
            can_run=can_run,
            leased_elsewhere=elsewhere,
            draft=draft,
            holds_lease=lease is not None,
            beats=live.beats,
            cannot_run_because="files_elsewhere" if away else "capacity",
        )

    async def _commit_within_quotas(self, live: LiveTree, change: Change, commit: Commit) -> bool:
        """False, with nothing stored, if it would start more work than its owner may have."""
        owner = commit.head.owner
        taking = live.lease is None and change.world.can_run and bool(commit.head.holder)
        most = self.quotas.limits(owner).max_running_turns
        queues = commit.tallies.get(QUEUED, 0) > 0
        to_queue = self.quotas.room_to_queue(owner) if queues else nullcontext()
        to_run = self.quotas.room_to_run(owner, most) if taking and most else nullcontext(True)
        with self.leases.reserving(taking):
            async with to_queue, to_run as has_room:
                if has_room:
                    await self._commit(live, change, commit, taking)
                return has_room

    async def _commit(self, live: LiveTree, change: Change, commit: Commit, taking: bool) -> None:
        asked_at = time.monotonic()
        try:
            await self.store.commit(commit)
        except BaseException:
            live.stale = bool(live.head.version)
            raise
        change.adopt()
        live.head = commit.head
        for edit in change.edits.values():
            for record, data in zip(edit.records, edit.encoded, strict=True):
                live.note(record.event, len(data))
        self.trees.weigh(live)
        live.align_drafts()
        if taking:
            self.leases.take(live, commit.head.generation, asked_at)
        elif not commit.head.holder:
            self.leases.drop(live)
        live.wake()
        self.on_commit(commit)
        self.observe(change, time.monotonic() - asked_at)

    def _match_work(self, live: LiveTree, world: Circumstances) -> None:
        """Makes the tasks, and the alarm for the next deadline, match what the log says."""
        lease = live.lease
        if lease is None:
            return
        lease.recovering = lease.broken = False
        wanted = work.in_flight(live.tree.root, live.tree.session)
        for finished in lease.tasks.keys() - wanted:
            task = lease.tasks.pop(finished)
            if task is not asyncio.current_task():
                task.cancel()
        for item in wanted:
            if item not in lease.tasks:
                lease.tasks[item] = self.background.spawn(self._run(Job(self, live, lease), item))
        if lease.alarm is not None:
            lease.alarm.cancel()
        if (deadline := work.next_deadline(live.tree.root, live.tree.session, world)) is not None:
            delay = (deadline - self.store.now()) / limits.SECOND
            lease.alarm = asyncio.get_running_loop().call_later(max(delay, 0.001), self.nudge, live)

    async def _run(self, job: Job, item: work.Work) -> None:
        current_owner.set(job.live.head.owner)
        with self.trees.pinned(job.live.root_id):
            try:
                await self._perform(job, item)
            except Exception:
                ids = {"session_id": item.session_id, "turn_id": item.turn_id}
                ids |= traces.log_id(job.live.tree.session(item.session_id).trace)
                log.exception("a turn met a fault in the server", **ids)
                await self._record_or_break(job.live, job.lease, partial(work.broke, item=item))

    def _abandon(self, live: LiveTree, lease: Lease, refusal: Refusal) -> None:
        if live.lease is lease:
            log.warning("gave up a lease", session_id=live.root_id, why=str(refusal))
            self.leases.drop(live)


class _LeaseLost(Exception):
    pass
