"""When a schedule's times fall."""

from collections.abc import Iterator, Sequence
from datetime import UTC, datetime, tzinfo
from itertools import takewhile
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError

from cronsim import CronSim, CronSimError

from turnkeep import v1
from turnkeep_server.base.errors import invalid, quoted
from turnkeep_server.base.limits import SECOND
from turnkeep_server.core.log.records import micros

_NAMED = {
    "@hourly": "0 * * * *",
    "@daily": "0 0 * * *",
    "@midnight": "0 0 * * *",
    "@weekly": "0 0 * * 0",
    "@monthly": "0 0 1 * *",
    "@yearly": "0 0 1 1 *",
    "@annually": "0 0 1 1 *",
}


def time_after(schedule: v1.Schedule, time: int) -> int:
    """For an interval, `time` is the last of its times, or when it begins."""
    if not schedule.cron:
        return time + micros(schedule.every)
    if (found := next(_cron_times(schedule, time), None)) is None:
        raise invalid("schedule.cron", "has no time in the next 50 years")
    return found


def latest_times(schedule: v1.Schedule, now: int, most: int) -> Sequence[int]:
    """The last few of its times, from its `next_time`, which has come, up to now."""
    first = micros(schedule.next_time)
    now = max(now, first)  # The clock may have been corrected since it was found due.
    if not schedule.cron:
        return range(first, now + 1, micros(schedule.every))[-most:]
    # It looks ever further back, so that the cost does not grow with the length of an outage.
    reach = 60 * SECOND * most
    while True:
        since = max(first, now - reach)
        times = list(takewhile(lambda time: time <= now, _cron_times(schedule, since)))
        if since == first or len(times) >= most:
            return [first, *times][-most:]
        reach *= 4


def _cron_times(schedule: v1.Schedule, after: int) -> Iterator[int]:
    start = datetime.fromtimestamp(after // SECOND, _zone(schedule.time_zone))
    try:
        moments = CronSim(_expression(schedule.cron), start)
    except CronSimError as error:
        raise invalid("schedule.cron", f"{quoted(schedule.cron)}: {str(error).lower()}") from None
    # In the second pass of an hour that is repeated, cronsim gives the times of the first.
    times = (int(moment.timestamp()) * SECOND for moment in moments)
    return (time for time in times if time > after)


def _expression(cron: str) -> str:
    fields = _NAMED.get(cron.strip().lower(), cron).split()
    if len(fields) != 5:
        text = "must be five fields, from minute to day of the week, or a name such as @daily"
        raise invalid("schedule.cron", text)
    minute, hour, *days = fields
    if hour != "*":
        # When clocks change, cronsim repeats or drops a time if either field starts with a star.
        minute, hour = minute.replace("*", "0-59"), hour.replace("*", "0-23")
    return " ".join([minute, hour, *days])


def _zone(name: str) -> tzinfo:
    try:
        if name != "localtime":  # That could differ from one replica to the next.
            return ZoneInfo(name) if name else UTC
    except (ZoneInfoNotFoundError, ValueError, OSError, ImportError, TypeError):
        pass
    text = f"{quoted(name)} is not an IANA time zone, such as Europe/Paris"
    raise invalid("schedule.time_zone", text)
