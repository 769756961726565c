"""When a schedule's times fall, and which of them fire."""

from datetime import UTC, datetime

import pytest

from turnkeep import v1
from turnkeep_server.base.limits import DAY, SECOND
from turnkeep_server.core.log.records import micros, set_time
from turnkeep_server.delivery.schedules import rules
from turnkeep_server.delivery.schedules.times import latest_times, time_after

MINUTE = 60 * SECOND
NEW_YORK = "America/New_York"  # In 2026 it skips 02:00 on 8 March, and repeats 01:00 on 1 November.


def at(text):
    return int(datetime.fromisoformat(text).replace(tzinfo=UTC).timestamp()) * SECOND


def due(time, **settings):
    schedule = v1.Schedule(**settings)
    set_time(schedule.next_time, time)
    return schedule


@pytest.mark.parametrize(
    ("cron", "zone", "day", "expected"),
    [
        ("30 2 * * *", NEW_YORK, "2026-03-08", "07:00"),
        ("30 1 * * *", NEW_YORK, "2026-11-01", "05:30"),
        ("0 2,3 * * *", NEW_YORK, "2026-03-08", "07:00"),
        ("*/20 2 * * *", NEW_YORK, "2026-03-08", "07:00"),
        ("*/30 1 * * *", NEW_YORK, "2026-11-01", "05:00 05:30"),
        ("0 */2 * * *", "Europe/Berlin", "2026-10-25", "00:00 03:00 05:00 07:00"),
        ("0 */2 * * *", "Europe/Berlin", "2026-03-29", "01:00 02:00 04:00 06:00"),
        ("@hourly", NEW_YORK, "2026-11-01", "00:00 01:00 02:00 03:00 04:00 05:00 06:00 07:00"),
        ("@hourly", NEW_YORK, "2026-03-08", "00:00 01:00 02:00 03:00 04:00 05:00 06:00 07:00"),
        ("@daily", "America/Santiago", "2026-09-06", "04:00"),  # It has no midnight that day.
        ("0 9 * * mon-fri", "Asia/Kathmandu", "2026-05-01", "03:15"),
        ("15 4 L * *", "", "2028-02-29", "04:15"),
    ],
)
def test_each_time_comes_once_from_wherever_it_is_sought(cron, zone, day, expected):
    """The times are in UTC, and are all that fall in the first eight hours of that day."""
    times = [at(f"{day}T{each}") for each in expected.split()]
    schedule = due(times[0], cron=cron, time_zone=zone)
    for now in range(at(day) - 1, at(day) + 479 * MINUTE, 5 * MINUTE):
        past, later = [t for t in times if t <= now], [t for t in times if t > now]
        found = time_after(schedule, now)
        assert found == later[0] if later else found >= at(day) + 480 * MINUTE
        if past:
            assert latest_times(schedule, now, 1) == past[-1:]
            assert latest_times(schedule, now, 1000) == past


@pytest.mark.parametrize("timing", [{"cron": "@hourly"}, {"every": {"seconds": 3600}}])
@pytest.mark.parametrize(
    ("catch_up", "late", "is_running", "hours_back", "outcome"),
    [
        ("UNSPECIFIED", 59 * MINUTE, False, 0, "UNSPECIFIED"),
        ("LATEST", 0, True, 0, "SKIPPED"),
        ("ALL", MINUTE, False, 999, "UNSPECIFIED"),
        ("NONE", MINUTE, False, 0, "UNSPECIFIED"),
        ("NONE", MINUTE + 1, False, 0, "MISSED"),
    ],
)
def test_after_ten_years_of_downtime(timing, catch_up, late, is_running, hours_back, outcome):
    latest, hour = at("2036-01-01"), 60 * MINUTE
    schedule = due(latest - 3650 * DAY, catch_up=f"CATCH_UP_{catch_up}", **timing)
    taken, time = (
        rules.take_time(schedule, latest + late, is_running=is_running),
        latest - hours_back * hour,
    )
    assert v1.ScheduleOutcome.Name(schedule.last_outcome) == f"SCHEDULE_OUTCOME_{outcome}"
    assert (taken, micros(schedule.last_time)) == (
        (None, time) if schedule.last_outcome else (time, 0)
    )
    assert micros(schedule.next_time) == time + hour


def test_only_a_new_timing_or_a_pause_moves_the_next_time():
    now, hourly = at("2026-01-01T00:10"), {"every": {"seconds": 3600}}
    schedule = due(5, started_count=7, **hourly)
    for wanted, next_time in [
        (hourly | {"overlap": v1.OVERLAP_ALLOW, "started_count": 1}, 5),
        (hourly | {"paused": True}, 0),
        (hourly, now + 60 * MINUTE),
        ({"cron": "@daily"}, at("2026-01-02")),
        ({"cron": "@daily", "time_zone": NEW_YORK}, at("2026-01-01T05:00")),
    ]:
        rules.edit(schedule, v1.Schedule(**wanted), now)
        expected = due(next_time, **wanted | {"started_count": 7})
        if not next_time:
            expected.ClearField("next_time")
        assert schedule == expected
