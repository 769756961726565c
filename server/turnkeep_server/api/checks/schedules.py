"""Checks a schedule's own fields. Its times and its request are checked where they are used."""

from turnkeep import v1
from turnkeep_server.api.checks import fields
from turnkeep_server.base import limits
from turnkeep_server.base.errors import invalid, too_large
from turnkeep_server.core.log.records import micros

_NOT_FOR_SCHEDULES = ("request_id", "attempt", "start_time")


def check_schedule(schedule: v1.Schedule) -> v1.Schedule:
    fields.identifier("schedule.schedule_id", schedule.schedule_id, required=True)
    _check_timing(schedule)
    if schedule.overlap not in v1.Overlap.values():
        raise invalid("schedule.overlap", f"{schedule.overlap} is not an Overlap")
    if schedule.catch_up not in v1.CatchUp.values():
        raise invalid("schedule.catch_up", f"{schedule.catch_up} is not a CatchUp")
    if schedule.catch_up == v1.CATCH_UP_ALL and schedule.overlap != v1.OVERLAP_ALLOW:
        text = "must be OVERLAP_ALLOW to make up all times, or the first would skip the others"
        raise invalid("schedule.overlap", text)
    if (size := schedule.request.ByteSize()) > limits.SCHEDULE_BYTES:
        raise too_large("schedule.request", size, limits.SCHEDULE_BYTES)
    for field, _ in schedule.request.ListFields():
        if field.name in _NOT_FOR_SCHEDULES:
            text = "belongs to a single turn, so a schedule takes none"
            raise invalid(f"schedule.request.{field.name}", text)
    return schedule


def _check_timing(schedule: v1.Schedule) -> None:
    fields.identifier("schedule.cron", schedule.cron)
    fields.identifier("schedule.time_zone", schedule.time_zone)
    if bool(schedule.cron) == schedule.HasField("every"):
        raise invalid("schedule.cron", "give exactly one of cron and every")
    if not schedule.cron:
        if micros(schedule.every) < limits.SHORTEST_INTERVAL:
            raise invalid("schedule.every", "must be at least 1 second")
        fields.duration("schedule.every", schedule.every)
        if schedule.time_zone:
            raise invalid("schedule.time_zone", "applies only to cron; an interval has no zone")
