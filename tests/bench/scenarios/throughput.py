"""Turns a second on one PostgreSQL: through one replica, through two, and with no server at all.

The last replays a real turn's commits straight into the store. All share this machine's cores, so
the cores that each part kept busy show what gave way.
"""

import asyncio
import time

from tests.bench.filling import opened, record
from tests.bench.processes import cpu_ms


async def measure(stack, load, size):
    figures, servers = {}, []
    for name in ("one_replica", "two_replicas"):
        servers.append(await stack.launch())
        await load.many(servers[-1].client, size.callers)
        callers = [server.client for server in servers] * size.callers * 4
        async with load.metered(*servers) as cost:
            before, start = _harness_ms(stack), time.monotonic()
            await load.flat_out(callers, size.seconds)
            harness_cores = (_harness_ms(stack) - before) / 1000 / (time.monotonic() - start)
        figures |= {
            f"{name}_turns_per_s": cost.turns_per_second,
            f"{name}_server_cores": cost.server_ms * cost.turns_per_second / 1000,
            f"{name}_database_cores": cost.database_ms * cost.turns_per_second / 1000,
            f"{name}_driver_and_model_cores": harness_cores,
        }
    for server in servers:
        server.kill()
    return figures | await _store_alone(stack, size)


def _harness_ms(stack):
    return time.process_time() * 1000 + cpu_ms(stack.model_process.pid)


async def _store_alone(stack, size):
    recording = await record(stack)

    async def write(store):
        count = 0
        while time.monotonic() < start + size.seconds:
            await recording.copy_into(store)
            count += 1
        return count

    async with opened(stack) as store:
        before, start = stack.database_cpu_ms(), time.monotonic()
        turns = sum(await asyncio.gather(*(write(store) for _ in range(size.callers * 8))))
        seconds, used = time.monotonic() - start, stack.database_cpu_ms() - before
    return {
        "commits_per_turn": len(recording.commits),
        "store_alone_turns_per_s": turns / seconds,
        "store_alone_database_cores": used / 1000 / seconds,
        "store_alone_database_cpu_ms": used / turns,
    }
