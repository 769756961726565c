"""Makes schedules, and moves their times."""

from tests.support.probes import eventually
from turnkeep import v1
from turnkeep_server.base.limits import SECOND
from turnkeep_server.core.log.records import set_time
from turnkeep_server.delivery.schedules.commands import change
from turnkeep_server.store.schedules import StoredSchedule

HOUR = 3600 * SECOND


async def put(api, name="job", request=None, **settings):
    """Unless it is given a timing, it is hourly, so that only `make_due` fires it."""
    timing = {} if {"cron", "every"} & set(settings) else {"every": {"seconds": 3600}}
    request = {"task": "tick"} | (request or {})
    schedule = v1.Schedule(schedule_id=name, request=request, **timing | settings)
    return (await api.PutSchedule(schedule=schedule)).schedule


async def get(api, name="job"):
    [schedule] = (await api.ListSchedules(schedule_id=name)).schedules
    return schedule


async def until(api, holds, name="job"):
    async def probe():
        nonlocal schedule
        return holds(schedule := await get(api, name))

    schedule = None
    await eventually(probe)
    return schedule


async def make_due(server, name="job", owner="default", ago=0):
    """As if its next time had come that long ago. Gives that time."""
    store = server.parts.store
    time = store.now() - ago
    await change(store, owner, name, lambda it: set_time(it.summary.next_time, time) or True)
    server.parts.alarm.ring()
    return time


async def fire(server, api, name="job", owner="default", ago=0):
    """Makes a time come, and gives the schedule once that has an outcome."""
    before = (await get(api, name)).last_time
    await make_due(server, name, owner, ago)
    return await until(api, lambda schedule: schedule.last_time != before, name)


def row(name, next_time, owner="default", task="tick"):
    summary = v1.Schedule(schedule_id=name, owner=owner, every={"seconds": 86_400})
    set_time(summary.next_time, next_time)
    return StoredSchedule(summary, v1.StartRequest(task=task).SerializeToString(), f"of {name}")
