"""Very many live streams on one process at 50 tokens a second, while `Status` is called."""

import asyncio
import time

from tests.bench.clients import Turnkeep
from tests.bench.load import ms_since, percentile
from tests.bench.scenarios.paced import smoothness


async def measure(stack, load, size):
    server = await stack.launch()
    prober = Turnkeep(server.address)
    session = (await load.turn(prober)).turn.session
    status_ms, memory = [], []
    async with load.metered(server) as cost:
        streams = asyncio.create_task(
            load.many(server.client, size.live_streams, 1, size.live_script)
        )
        while not streams.done():
            start = time.monotonic()
            await prober.api.Status(session_key=session, timeout=60)
            status_ms.append(ms_since(start))
            memory.append(server.rss_mib())
            await asyncio.wait([streams], timeout=0.25)
    await prober.close()
    replies = streams.result()
    spans = [(reply.deltas[0][0], reply.deltas[-1][0]) for reply in replies]
    return {
        "most_at_once": max(sum(a <= first <= b for a, b in spans) for first, _ in spans),
        "cpu_ms": cost.server_ms,
        "peak_mib": max(memory),
        "status_p50_ms": percentile(status_ms, 50),
        "status_max_ms": max(status_ms),
    } | await smoothness(load, replies)
