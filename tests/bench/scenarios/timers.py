"""An idle server whose store is full of schedules and delayed turns, beside an empty one."""

import asyncio
import time

from tests.bench.filling import add_schedules, fill_delayed
from tests.bench.processes import cpu_ms
from tests.bench.scenarios.connections import count_queries, idle_queries
from tests.bench.script import Turn
from tests.support.schedules import put, until

# Two launches of one server differ by nearly this much.
MOST = {"added_idle_mib": 2, "added_idle_queries_per_s": 1}


async def measure(stack, load, size):
    if stack.postgres:
        count_queries(stack.postgres)
    (await stack.launch()).kill()  # So that neither launch creates the schema.
    server, figures = await _observe("empty", stack, load, size)
    server.terminate()
    await server.exited()
    await add_schedules(stack, size.stored_sessions)
    await fill_delayed(stack, size.stored_sessions)
    server, full = await _observe("full", stack, load, size)
    figures |= full
    for name in ("idle_mib", "idle_queries_per_s"):
        if f"full_{name}" in figures:
            figures[f"added_{name}"] = figures[f"full_{name}"] - figures[f"empty_{name}"]
    return figures | {"fired_late_ms": await _lateness(server.api)}


async def _observe(name, stack, load, size):
    server = await stack.launch()
    await load.turn(server.client)
    await server.client.indexed()  # Until then, a store that was just filled is not idle.
    await asyncio.sleep(size.seconds)
    cpu, start = cpu_ms(server.pid), time.monotonic()
    figures = await idle_queries(name, stack.postgres, size) if stack.postgres else {}
    await asyncio.sleep(size.seconds * 2)
    return server, figures | {
        f"{name}_idle_cpu_ms_per_s": (cpu_ms(server.pid) - cpu) / (time.monotonic() - start),
        f"{name}_idle_mib": server.rss_mib(),
    }


async def _lateness(api):
    """From a new schedule's first time to its turn's admission, by the store's clock."""
    await put(api, request={"task": Turn().message}, every={"seconds": 2})
    schedule = await until(api, lambda it: it.started_count)
    admitted = (await api.log(schedule.last_session_id))[0].time
    return (admitted.ToMicroseconds() - schedule.last_time.ToMicroseconds()) / 1000
