"""Runs a turn that an agent CLI does: puts the question, and then makes the patch."""

import asyncio
import contextlib
from dataclasses import dataclass
from functools import partial

from turnkeep import v1
from turnkeep_server.backends.backend import Answer, BackendError, Failure, Question
from turnkeep_server.backends.catalog import Backends
from turnkeep_server.base.errors import Refusal
from turnkeep_server.base.places import Places
from turnkeep_server.core.log import traces
from turnkeep_server.core.rules import consults, endings, work
from turnkeep_server.engine.job import Job
from turnkeep_server.engine.leases import Leases
from turnkeep_server.runners.cli.consult_log import ConsultLog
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
        config = job.live.tree.session(item.session_id).config
        log = ConsultLog(job, item, await self._spending.price_of_cli_model(config))
        async with asyncio.TaskGroup() as tasks:
            writing = tasks.create_task(log.write())
            outcome = await self._outcome(job, item, log)
            await log.flush()
            try:
                await self._folders.save(job, item.session_id)
            except BackendError as error:
                failure = self._failure(error, item)
                outcome = failure if outcome.state == v1.AGENT_STATE_COMPLETED else outcome
            log.add(partial(consults.conclude, outcome=outcome))
            await log.flush()
            writing.cancel()

    async def _outcome(self, job: Job, item: work.Consult, log: ConsultLog) -> v1.AgentResult:
        """Asks the CLI. The result is empty if the turn is asked to end first, or already was."""

        async def asked_to_end() -> None:
            while log.turn is not None and log.turn.ending is None:
                await job.live.changed()

        if log.turn is None or log.turn.ending is not None:
            return v1.AgentResult()
        asking = asyncio.create_task(self._ask_in_turn(job, item, log))
        racing = [asking, asyncio.create_task(asked_to_end())]
        try:
            await asyncio.wait(racing, return_when=asyncio.FIRST_COMPLETED)
        finally:
            for task in racing:
                task.cancel()
            await asyncio.wait(racing)
        try:
            with contextlib.suppress(asyncio.CancelledError):
                stop_reason = _STOP_REASONS[asking.result().stop_reason]
                return v1.AgentResult(state=v1.AGENT_STATE_COMPLETED, stop_reason=stop_reason)
        except (BackendError, Refusal) as error:
            return self._failure(error, item)
        return v1.AgentResult()

    async def _ask_in_turn(self, job: Job, item: work.Consult, log: ConsultLog) -> Answer:
        """Asks once a CLI may start. Nothing is cloned before, so a waiting turn loses nothing."""
        with self._slots.in_line(job.live.head.owner) as slot:
            if not slot.done():
                log.waiting(consults.CLI_CAPACITY)
                await slot
                if self._leases.is_draining:
                    await asyncio.Event().wait()  # Until it is handed back, for the next server.
            log.waiting("")
            await log.flush()
            return await self._ask(job, item, log)

    async def _ask(self, job: Job, item: work.Consult, log: ConsultLog) -> Answer:
        backend = self._backends.get(job.live.tree.session(item.session_id).config.backend)
        place = await self._folders.open(job, item.session_id)
        session = job.live.tree.session(item.session_id)
        config = session.config
        message = (await loaded_history(job, session.id))[-1]
        trace = traces.headers(traces.of_turn(session.active) if session.active else None)
        question = Question(
            text=message.text,
            notice=place.notice,
            cwd=place.cwd,
            state=place.state,
            grants=place.granted,
            attachments=message.attachments,
            model=config.model,
            system_prompt=config.system_prompt,
            reasoning_effort=config.reasoning_effort,
            resume=session.backend_session_id,
            environ={name.upper(): value for name, value in trace.items()},
        )
        await self._spending.reserve_for_cli(job, session)
        await job.wait_for_lease()
        return await backend.consult(question, log)

    def _failure(self, error: BackendError | Refusal, item: work.Consult) -> v1.AgentResult:
        reason = error.reason if isinstance(error, Refusal) else _REASONS[error.kind]
        retryable = reason in (v1.ERROR_REASON_BACKEND_CRASHED, v1.ERROR_REASON_BACKEND_FAILED)
        failed = self._failures.error(item, reason, str(error), error.detail, retryable=retryable)
        return endings.outcome_of(endings.failing(failed))
