"""`Interrupt` on an idle server: until it returns, and until the model's connection is closed."""

import asyncio
import time

from tests.bench.load import ms_since, percentile


async def measure(stack, load, size):
    server = await stack.launch()
    return await interrupts(load, server, server, size.samples)


async def interrupts(load, runner, receiver, count):
    returned, closed = [], []
    for _ in range(count):
        ((turn, session_id),) = await load.in_flight(runner.api, 1)
        start = time.monotonic()
        answer = await receiver.api.Interrupt(session_id=session_id)
        returned.append(ms_since(start))
        load.check(answer.interrupted, "it was not interrupted")
        async with asyncio.timeout(30):
            while "closed" not in (call := (await load.stack.model.calls([turn]))[0][0]):  # noqa: ASYNC110
                await asyncio.sleep(0.01)
        closed.append((call["closed"] - start) * 1000)
    return {
        "returned_p50_ms": percentile(returned, 50),
        "returned_max_ms": max(returned),
        "closed_p50_ms": percentile(closed, 50),
        "closed_max_ms": max(closed),
    }
