"""Runs a turn that an agent CLI does: puts the question, and then stores the folder.

One turn may take several processes: each goes on from the transcript that the last one left.
"""

import asyncio
import contextlib
from dataclasses import dataclass, replace
from functools import partial

from turnkeep import v1
from turnkeep_server.backends.backend import BackendError, Failure
from turnkeep_server.backends.catalog import Backends
from turnkeep_server.base.errors import Refusal
from turnkeep_server.base.places import Places
from turnkeep_server.core.log.state import SessionState
from turnkeep_server.core.rules import consults, endings, work
from turnkeep_server.engine.job import Job
from turnkeep_server.engine.leases import Leases
from turnkeep_server.runners.cli.batches import Batches
from turnkeep_server.runners.cli.consult_log import ConsultLog
from turnkeep_server.runners.cli.leave import Leave
from turnkeep_server.runners.cli.questions import question_for
from turnkeep_server.runners.cli.stopping import Stop, until_it_must_stop
from turnkeep_server.runners.failures import Failures
from turnkeep_server.runners.folders import SessionFolders
from turnkeep_server.runners.model.prompts import loaded_history
from turnkeep_server.runners.spending import Spending

_REASONS = {
    Failure.DISABLED: v1.ERROR_REASON_BACKEND_UNAVAILABLE,
    Failure.NOT_INSTALLED: v1.ERROR_REASON_BACKEND_UNAVAILABLE,
    Failure.TOO_OLD: v1.ERROR_REASON_BACKEND_UNAVAILABLE,
    Failure.NO_SANDBOX: v1.ERROR_REASON_BACKEND_UNAVAILABLE,
    Failure.UNSUPPORTED: v1.ERROR_REASON_BACKEND_UNSUPPORTED,
    Failure.AUTHENTICATION: v1.ERROR_REASON_BACKEND_AUTHENTICATION,
    Failure.SESSION_LOST: v1.ERROR_REASON_BACKEND_FILES_MISSING,
    Failure.CRASHED: v1.ERROR_REASON_BACKEND_CRASHED,
    Failure.FAILED: v1.ERROR_REASON_BACKEND_FAILED,
    Failure.WORKSPACE: v1.ERROR_REASON_WORKSPACE_UNAVAILABLE,
}
_STOP_REASONS = {
    "end": v1.STOP_REASON_END_TURN,
    "length": v1.STOP_REASON_MAX_TOKENS,
    "refusal": v1.STOP_REASON_REFUSAL,
}


def refusal_for(error: BackendError) -> Refusal:
    """For admission, where a CLI that fails its probe in any way is one that is not set up."""
    reason = _REASONS[error.kind]
    if error.kind in (Failure.CRASHED, Failure.FAILED, Failure.SESSION_LOST):
        reason = v1.ERROR_REASON_BACKEND_UNAVAILABLE
    return Refusal(reason, str(error), detail=error.detail)


@dataclass(frozen=True)
class ConsultRunner:
    _backends: Backends
    _folders: SessionFolders
    _spending: Spending
    _slots: Places
    _leases: Leases
    _failures: Failures

    async def perform(self, job: Job, item: work.Consult) -> None:
        await job.wait_until_trusted()
        log = Batches(job, item)
        async with asyncio.TaskGroup() as tasks:
            writing = tasks.create_task(log.write())
            try:
                outcome = await self._outcome(job, log)
            except (BackendError, Refusal) as error:
                outcome = self._failure(error, item)
            await log.flush()
            await job.wait_for_lease()
            try:
                await self._folders.save(job, item.session_id)
            except BackendError as error:
                if outcome is not None and outcome.state == v1.AGENT_STATE_COMPLETED:
                    outcome = self._failure(error, item)
            log.add(
                consults.park if outcome is None else partial(consults.conclude, outcome=outcome)
            )
            await log.flush()
            writing.cancel()

    async def _outcome(self, job: Job, log: Batches) -> v1.AgentResult | None:
        """None if the turn is to be parked. It is empty if the turn has been asked to end."""
        if (turn := log.turn) is None or turn.ending is not None:
            return v1.AgentResult()
        if turn.cli.has_started and not self._may_go_on(log.session):
            return _lost()
        if turn.calls:
            return None
        asking = asyncio.create_task(self._ask_in_turn(job, log))
        stop = until_it_must_stop(job, log, self._leases, lambda: self._may_go_on(log.session))
        racing = [asking, stopping := asyncio.create_task(stop)]
        try:
            await asyncio.wait(racing, return_when=asyncio.FIRST_COMPLETED)
            log.is_parking = not asking.done() and stopping.result() is Stop.TO_PARK
        finally:
            for task in racing:
                task.cancel()
            await asyncio.wait(racing)
        if not asking.cancelled():
            return asking.result()
        if not log.is_parking:
            return v1.AgentResult()
        await log.flush()
        has_started = log.turn is not None and log.turn.cli.has_started
        return _lost() if has_started and not self._may_go_on(log.session) else None

    def _may_go_on(self, session: SessionState) -> bool:
        """Whether a new process would know of all that the turn's last one did."""
        if not (self._folders.holds(session) and session.backend_session_id):
            return not session.has_unstored_work
        can_resume = self._backends.get(session.config.backend).resumes
        return can_resume and self._folders.has_transcript(session)

    async def _ask_in_turn(self, job: Job, log: Batches) -> v1.AgentResult:
        """Asks once a CLI may start. Nothing is cloned before, so a waiting turn loses nothing."""
        head = job.live.head
        with self._slots.in_line(head.owner, head.is_low_priority) as slot:
            if not slot.done():
                log.waiting(consults.CLI_CAPACITY)
                await slot
            return await self._ask(job, log)

    async def _ask(self, job: Job, log: Batches) -> v1.AgentResult:
        backend = self._backends.get(log.session.config.backend)
        if not (was_held := self._folders.holds(log.session)):
            log.waiting(consults.WORKSPACE)
        await log.flush()
        place = await self._folders.open(job, log.session_id)
        if (turn := log.turn) is None:
            return v1.AgentResult()
        message = (await loaded_history(job, log.session_id))[-1]
        # If nothing has happened but in a folder that is gone, the question can be put again.
        is_afresh = not (was_held or turn.cli.has_acted)
        question = question_for(log.session, turn, message, place, is_afresh=is_afresh)
        leave = Leave(job, log, turn, partial(self._checkpoint, job, log.session_id))
        price = await self._spending.price_of_cli_model(log.session.config)
        receiver = ConsultLog(job, log, leave, price)
        await self._spending.reserve_for_cli(job, log.session)
        log.add(consults.start)
        await log.flush()
        await job.wait_for_lease()
        try:
            answer = await backend.consult(question, receiver)
        except BackendError as error:
            if error.kind is not Failure.SESSION_LOST or not turn.cli.has_started:
                raise
            if not is_afresh or log.session.last_result is not None:
                return _lost()
            # The first turn's folder was stored before the CLI had written its transcript.
            answer = await backend.consult(replace(question, resume=""), receiver)
        stop_reason = _STOP_REASONS[answer.stop_reason]
        return v1.AgentResult(state=v1.AGENT_STATE_COMPLETED, stop_reason=stop_reason)

    async def _checkpoint(self, job: Job, session_id: str) -> None:
        with contextlib.suppress(BackendError):  # It is met again, and reported, as the turn ends.
            await self._folders.save(job, session_id, with_patch=False)

    def _failure(self, error: BackendError | Refusal, item: work.Consult) -> v1.AgentResult:
        reason = error.reason if isinstance(error, Refusal) else _REASONS[error.kind]
        retryable = reason in (v1.ERROR_REASON_BACKEND_CRASHED, v1.ERROR_REASON_BACKEND_FAILED)
        failed = self._failures.error(item, reason, str(error), error.detail, retryable=retryable)
        return endings.outcome_of(endings.failing(failed))


def _lost() -> v1.AgentResult:
    return endings.outcome_of(endings.failing(consults.lost()))
