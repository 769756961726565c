"""Waiting tool workers, one and then a thousand: how soon a call reaches one, and their idle CPU.

The delay counts from the end of the model's reply. If each idle worker queried the store even once
a second, at a tenth of a millisecond, it would cost twice what the target allows.
"""

import asyncio
import time
from statistics import median

from tests.bench.load import percentile
from tests.bench.processes import cpu_ms
from tests.bench.script import TOOL, TOOL_RESULT, Turn
from tests.support.calls import tool

MOST = {"one_delay_p95_ms": 50, "many_delay_p95_ms": 50, "idle_worker_cpu_us_per_s": 50}
CONFIG = {"client_tools": [tool(TOOL, queue="jobs")]}


async def measure(stack, load, size):
    server = await stack.launch()
    figures, workers, arrivals = {}, [], []

    async def work():
        while True:
            if (taken := await server.api.PollToolCall(queue="jobs")).token:
                arrivals.append(time.monotonic())
                await server.api.RespondToolCall(token=taken.token, result={"content": TOOL_RESULT})

    async def delay_ms():
        await load.turn(server.client, turn := Turn("tool"), config=CONFIG)
        (calls,) = await stack.model.calls([turn])
        return (arrivals.pop() - calls[0]["closed"]) * 1000

    async with asyncio.TaskGroup() as group:
        for name, count in (("one", 1), ("many", size.idle_workers)):
            workers += [group.create_task(work()) for _ in range(count - len(workers))]
            await delay_ms()
            await asyncio.sleep(max(1, size.seconds / 2))  # For every poll to arrive.
            figures[f"{name}_idle_cpu_ms_per_s"] = await _idle_cpu(stack, server, size.seconds)
            delays = [await delay_ms() for _ in range(size.samples)]
            figures[f"{name}_delay_ms"] = median(delays)
            figures[f"{name}_delay_p95_ms"] = percentile(delays, 95)
        for worker in workers:
            worker.cancel()
    added = figures["many_idle_cpu_ms_per_s"] - figures["one_idle_cpu_ms_per_s"]
    return figures | {"idle_worker_cpu_us_per_s": added * 1000 / (size.idle_workers - 1)}


async def _idle_cpu(stack, server, seconds):
    """Of the server and its database."""
    before = cpu_ms(server.pid) + stack.database_cpu_ms()
    await asyncio.sleep(seconds)
    return (cpu_ms(server.pid) + stack.database_cpu_ms() - before) / seconds
