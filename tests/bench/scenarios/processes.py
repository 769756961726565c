"""Turns a second, and the server's CPU for each, with one process and with two behind one address.

Each caller has its own connection, since a connection reaches only one process. The driver, the
model and PostgreSQL share this machine's cores, so the cores that each used show what gave way.
"""

import asyncio
import time

from tests.bench.processes import cpu_ms

MOST = {"cpu_two_over_one": 1.15}
CALLERS_A_PROCESS = 4  # Times `size.callers`, so that each process is offered the same load.


async def measure(stack, load, size):
    one = await _with_processes(1, stack, load, size)
    two = await _with_processes(2, stack, load, size)
    return {
        **{f"one_{name}": value for name, value in one.items()},
        **{f"two_{name}": value for name, value in two.items()},
        "turns_two_over_one": two["turns_per_s"] / one["turns_per_s"],
        "cpu_two_over_one": two["cpu_ms"] / one["cpu_ms"],
    }


async def _with_processes(count, stack, load, size):
    server = await stack.launch(f"[server]\nprocesses = {count}")
    callers = [stack.connect(server) for _ in range(count * CALLERS_A_PROCESS * size.callers)]
    await asyncio.gather(*(load.many(caller, 1, each=2) for caller in callers))
    async with load.metered(server) as cost:
        before, start = _harness_ms(stack), time.monotonic()
        await load.flat_out(callers, size.seconds)
        harness_cores = (_harness_ms(stack) - before) / 1000 / (time.monotonic() - start)
    rss_mib = server.rss_mib()
    server.terminate()
    await server.exited()
    return {
        "turns_per_s": cost.turns_per_second,
        "cpu_ms": cost.server_ms,
        "server_cores": cost.server_ms * cost.turns_per_second / 1000,
        "database_cores": cost.database_ms * cost.turns_per_second / 1000,
        "driver_and_model_cores": harness_cores,
        "rss_mib": rss_mib,
    }


def _harness_ms(stack):
    return time.process_time() * 1000 + cpu_ms(stack.model_process.pid)
