"""The schedules of a fault run. They go on throughout, and are put again and again meanwhile."""

import asyncio
import time

import asyncpg

from tests.faults.chaos.evidence import Timetable
from turnkeep import v1

_EACH_TIME = {"overlap": v1.OVERLAP_ALLOW, "catch_up": v1.CATCH_UP_ALL}
# If they came more often, their turns would crowd out the clients' on a busy machine.
SCHEDULES = [
    v1.Schedule(
        schedule_id=name,
        every={"seconds": seconds},
        request={"task": f"<{name} chat>", **to},
        **how,
    )
    for name, seconds, to, how in [
        ("apart", 3, {}, _EACH_TIME),
        ("together", 4, {"session_key": "scheduled"}, _EACH_TIME),
        ("usual", 2, {}, {}),
    ]
]


async def put_schedules(client, evidence):
    for wanted in SCHEDULES:
        made = (await client.call("PutSchedule", schedule=wanted)).schedule
        evidence.timetables[wanted.schedule_id] = Timetable(made)


async def keep_schedules(client, dice, evidence, over, database):
    """Returns once all are paused, having caught up with the faults' end, and their turns ended."""
    while not over.is_set():
        await client.call("PutSchedule", schedule=dice.choice(SCHEDULES))
        await asyncio.sleep(0.7)
    end = time.time()
    await asyncio.gather(
        *(_wind_up(client, t, end, database) for t in evidence.timetables.values())
    )


async def _wind_up(client, timetable, end, database):
    name = timetable.first.schedule_id

    async def read():
        [timetable.last] = (await client.call("ListSchedules", schedule_id=name)).schedules

    while timetable.last.last_time.seconds < end - timetable.first.every.seconds:
        await asyncio.sleep(0.2)
        await read()
    await client.call("PauseSchedule", schedule_id=name)
    still_due = "SELECT FROM turnkeep.schedules WHERE id = $1 AND wake_time IS NOT NULL"
    while await _fetch(database, still_due, name):  # noqa: ASYNC110
        await asyncio.sleep(0.1)
    await read()
    receipts = await _fetch(
        database,
        """SELECT split_part(request_id, ' ', 3)::bigint, session_id, turn_id
        FROM turnkeep.receipts, turnkeep.schedules
        WHERE id = $1 AND split_part(request_id, ' ', 2) = secret""",
        name,
    )
    timetable.turns = {fired: turn_id for fired, _, turn_id in receipts}
    for _, session_id, turn_id in receipts:
        await client.call("Wait", session_id=session_id, turn_id=turn_id)


async def _fetch(database, sql, *values):
    connection = await asyncpg.connect(database.primary.url())
    try:
        return await connection.fetch(sql, *values)
    finally:
        await connection.close()
