"""What an edit, or the coming of a time, does to a schedule. There is no I/O here."""

from turnkeep import v1
from turnkeep_server.base import limits
from turnkeep_server.core.log.records import micros, set_time
from turnkeep_server.delivery.schedules.times import latest_times, time_after

_TIMING = ("cron", "time_zone", "every")
_SETTINGS = ("schedule_id", *_TIMING, "overlap", "catch_up", "paused")


def edit(schedule: v1.Schedule, wanted: v1.Schedule, now: int) -> None:
    """Gives it the wanted settings, and keeps its history."""
    if any(getattr(schedule, name) != getattr(wanted, name) for name in _TIMING):
        schedule.ClearField("next_time")
    for name in _SETTINGS:
        schedule.ClearField(name)  # type: ignore[arg-type]
    given = {field.name: value for field, value in wanted.ListFields() if field.name in _SETTINGS}
    schedule.MergeFrom(v1.Schedule(**given))
    set_paused(schedule, wanted.paused, now)


def set_paused(schedule: v1.Schedule, paused: bool, now: int) -> None:
    schedule.paused = paused
    if paused:
        schedule.ClearField("next_time")
    elif not schedule.HasField("next_time"):
        # A clock that was set back must not bring the last time round again.
        since = max(now, micros(schedule.last_time)) if schedule.cron else now
        set_time(schedule.next_time, time_after(schedule, since))


def take_time(schedule: v1.Schedule, now: int, *, is_running: bool) -> int | None:
    """Moves a schedule that is due past one time. Gives that time if it is to start a turn."""
    most = limits.TIMES_MADE_UP if schedule.catch_up == v1.CATCH_UP_ALL else 1
    time = latest_times(schedule, now, most)[0]
    set_time(schedule.next_time, time_after(schedule, time))
    if schedule.catch_up == v1.CATCH_UP_NONE and now - time > limits.SCHEDULE_LATENESS:
        note_outcome(schedule, time, v1.SCHEDULE_OUTCOME_MISSED)
    elif is_running:
        note_outcome(schedule, time, v1.SCHEDULE_OUTCOME_SKIPPED)
    else:
        return time
    return None


def note_outcome(schedule: v1.Schedule, time: int, outcome: v1.ScheduleOutcome.ValueType) -> None:
    set_time(schedule.last_time, time)
    schedule.last_outcome = outcome
    schedule.ClearField("last_error")
    schedule.started_count += outcome == v1.SCHEDULE_OUTCOME_STARTED
    schedule.skipped_count += outcome == v1.SCHEDULE_OUTCOME_SKIPPED
    schedule.refused_count += outcome == v1.SCHEDULE_OUTCOME_REFUSED
