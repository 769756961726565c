"""Keeps one task running for each piece of work that a leased tree's log shows in flight."""

import asyncio
from collections.abc import Awaitable, Callable
from functools import partial

import structlog

from turnkeep_server.base import limits
from turnkeep_server.base.owner import current_owner
from turnkeep_server.core.log import traces
from turnkeep_server.core.rules import work
from turnkeep_server.core.rules.change import Change, Circumstances
from turnkeep_server.engine.background import Background
from turnkeep_server.engine.job import Decide, Job
from turnkeep_server.engine.resident.trees import Trees

log = structlog.get_logger()

FAULT_RETRY_SECONDS = 10.0

Perform = Callable[[Job, work.Work], Awaitable[None]]


class Tasks:
    def __init__(self, trees: Trees, background: Background, perform: Perform) -> None:
        self._trees = trees
        self._background = background
        self._perform = perform

    def match(self, job: Job, circumstances: Circumstances) -> None:
        """Makes the tasks, and the timer for the next deadline, match what the log says."""
        lease, live = job.lease, job.live
        for session_id in live.tree.sessions if lease.recovering else live.unmatched:
            self._match_session(job, session_id)
        live.unmatched.clear()
        lease.recovering = lease.broken = False
        if lease.timer is not None:
            lease.timer.cancel()
        if (deadline := work.next_deadline(live.tree, circumstances)) is not None:
            delay = max((deadline - job.store.now()) / limits.SECOND, 0.001)
            lease.timer = asyncio.get_running_loop().call_later(delay, self.advance_soon, job)

    def _match_session(self, job: Job, session_id: str) -> None:
        lease = job.lease
        running, wanted = lease.work.pop(session_id, {}), {}
        for item in work.of_session(job.live.tree.session(session_id)):
            if item in running:
                wanted[item] = running.pop(item)
            else:
                wanted[item] = self._background.spawn(self._run(job, item))
        if wanted:
            lease.work[session_id] = wanted
            lease.tasks.update(wanted.values())
        for task in running.values():
            lease.tasks.remove(task)
            if task is not asyncio.current_task():
                task.cancel()

    def advance_soon(self, job: Job) -> None:
        """Lets a deadline, a recovery or another server's command take its course."""
        self._background.spawn(_record_or_fail_turn(job, _no_command))

    async def _run(self, job: Job, item: work.Work) -> None:
        current_owner.set(job.live.head.owner)
        with self._trees.pinned(job.live.root_id):
            try:
                await self._perform(job, item)
            except Exception:
                ids = {"session_id": item.session_id, "turn_id": item.turn_id}
                ids |= traces.log_id(job.live.tree.session(item.session_id).trace)
                log.exception("a turn met a fault in the server", **ids)
                await _record_or_fail_turn(job, partial(work.broke, item=item))


async def _record_or_fail_turn(job: Job, decide: Decide) -> None:
    """Records a decision that nobody waits for. If that meets a bug, the turn fails, not hangs."""
    while True:
        try:
            return await job.record(decide)
        except Exception:
            log.exception("a session met a fault in the server", session_id=job.live.root_id)
        was_broken, job.lease.broken, decide = job.lease.broken, True, _no_command
        if was_broken:
            await asyncio.sleep(FAULT_RETRY_SECONDS)


def _no_command(_: Change) -> None:
    pass
