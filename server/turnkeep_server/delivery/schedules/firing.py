"""Fires one time of a schedule, exactly once.

It takes three writes: the row names the time, the turn is admitted under a request id made from
that time, and the row gets the outcome. A server that finds a row between the first and the last
repeats the admission, which the request id makes harmless.
"""

from dataclasses import dataclass
from typing import TYPE_CHECKING

import structlog

from turnkeep import v1
from turnkeep_server.base.errors import Refusal
from turnkeep_server.base.limits import SECOND
from turnkeep_server.delivery.schedules import rules
from turnkeep_server.delivery.schedules.commands import change
from turnkeep_server.delivery.schedules.starting import PASSING, Started, Starter
from turnkeep_server.sessions.request_ids import Caller
from turnkeep_server.store.schedules import StoredSchedule
from turnkeep_server.store.store import Store

if TYPE_CHECKING:
    from turnkeep_server.telemetry.metrics import Metrics

log = structlog.get_logger()

AFTER_FAULT = 60 * SECOND
_ERROR_CHARACTERS = 1000


@dataclass(frozen=True)
class Firing:
    _store: Store
    _starter: Starter
    _lease_seconds: float
    _metrics: "Metrics | None"

    async def fire(self, due: StoredSchedule) -> None:
        """Afterwards it is no longer due for that time, unless this raises."""
        try:
            if (time := await self._take(due)) is not None:
                await self._note(due, time, await self._start(due, time))
        except Exception as error:
            if isinstance(error, Refusal) and error.reason in PASSING:
                if error.reason == v1.ERROR_REASON_SESSION_TOO_NEW:
                    return await self._hold(due, self._lease)
                raise
            log.exception("could not fire a schedule", **_about(due))
            self._count("fault")
            await self._hold(due, AFTER_FAULT)

    def _count(self, outcome: str) -> None:
        if self._metrics is not None:
            self._metrics.schedule_time_came(outcome)

    @property
    def _lease(self) -> int:
        return round(self._lease_seconds * SECOND)

    async def _take(self, due: StoredSchedule) -> int | None:
        """Gives the time to fire, unless it is passed over or another server has taken it."""
        schedule = due.summary
        if due.firing_time is None:
            skips = schedule.overlap != v1.OVERLAP_ALLOW
            is_running = skips and await self._starter.is_running(schedule)
            due.firing_time = rules.take_time(schedule, self._store.now(), is_running=is_running)
        if due.firing_time is not None:
            due.held_until = self._store.now() + self._lease
        if not await self._store.schedules.writes.save(due):
            return None
        if due.firing_time is None:
            self._count(
                "missed" if schedule.last_outcome == v1.SCHEDULE_OUTCOME_MISSED else "skipped"
            )
        return due.firing_time

    async def _start(self, due: StoredSchedule, time: int) -> Started | Refusal:
        async def read() -> v1.Schedule:
            return due.whole()

        caller = Caller(due.summary.owner, request_id=request_id_for(due, time))
        try:
            return await self._starter.start(caller, due.summary.schedule_id, read)
        except Refusal as refusal:
            if refusal.reason in PASSING:
                raise
            if refusal.reason == v1.ERROR_REASON_REQUEST_RELEASED:
                return Started("", "", is_new=False)
            if refusal.reason != due.summary.last_error.reason:
                log.warning("a schedule was refused", why=refusal.whole_problem, **_about(due))
            return refusal

    async def _note(self, due: StoredSchedule, time: int, outcome: Started | Refusal) -> None:
        def apply(stored: StoredSchedule) -> bool:
            if (stored.secret, stored.firing_time) != (due.secret, time):
                return False
            schedule = stored.summary
            stored.firing_time = stored.held_until = None
            if isinstance(outcome, Refusal):
                rules.note_outcome(schedule, time, v1.SCHEDULE_OUTCOME_REFUSED)
                schedule.last_error.reason = outcome.reason
                schedule.last_error.message = str(outcome)[:_ERROR_CHARACTERS]
                schedule.last_error.retryable = outcome.retry_after is not None
            else:
                rules.note_outcome(schedule, time, v1.SCHEDULE_OUTCOME_STARTED)
                schedule.last_session_id, schedule.last_turn_id, _ = outcome
            return True

        await change(self._store, due.summary.owner, due.summary.schedule_id, apply)
        self._count("refused" if isinstance(outcome, Refusal) else "started")

    async def _hold(self, due: StoredSchedule, span: int) -> None:
        """Keeps one that this server cannot fire from spinning, or holding up the others."""

        def apply(stored: StoredSchedule) -> bool:
            if (wake_time := stored.wake_time) is not None:
                stored.held_until = max(wake_time, self._store.now() + span)
            return wake_time is not None

        await change(self._store, due.summary.owner, due.summary.schedule_id, apply)


def request_id_for(schedule: StoredSchedule, time: int) -> str:
    return f"schedule {schedule.secret} {time}"


def _about(due: StoredSchedule) -> dict[str, str]:
    return {"owner": due.summary.owner, "schedule_id": due.summary.schedule_id}
