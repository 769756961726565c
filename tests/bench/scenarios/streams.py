"""Very many live streams at 50 tokens a second, on a server that is held to one core.

The driver and the model have the other cores. Neither is what is measured, as long as the driver's
lag and the gaps between the model's writes are small beside the gaps between deltas. turnkeep also
answers `Status` meanwhile.
"""

import asyncio
import itertools
import os
import time

from tests.bench.clients import Turnkeep
from tests.bench.load import ms_since, percentile
from tests.bench.processes import cpu_ms, pin
from tests.bench.scenarios.paced import smoothness
from tests.bench.script import REPLIES, Turn

# A server that lets only a few streams begin has small gaps, so the two targets go together.
MOST = {"gap_p99_ms": 500, "not_live_at_once": 0}
SAMPLE_SECONDS = 0.25


async def measure(stack, load, size):
    cores = sorted(os.sched_getaffinity(0))
    try:
        pin(os.getpid(), cores[:1])  # For the server to inherit, before it sizes any pool.
        server = await stack.launch()
        for pid in (os.getpid(), stack.model_process.pid):
            pin(pid, cores[1:] or cores)
        # A model that is behind joins its tokens, while a driver that is behind spoils the times.
        os.setpriority(os.PRIO_PROCESS, stack.model_process.pid, os.nice(0) + 5)
        return await _measure(stack, load, size, server)
    finally:
        pin(os.getpid(), cores)


async def _measure(stack, load, size, server):
    session = (await load.turn(server.client)).turn.session
    if "large" in size.live_script:  # Or the model would stall for a second, to encode its replies.
        for number in range(REPLIES):
            await load.turn(server.client, Turn("large", id=f"{number:012x}"))
    driver_s, model_ms = time.process_time(), cpu_ms(stack.model_process.pid)
    async with load.metered(server) as cost:
        streams = asyncio.create_task(
            load.many(server.client, size.live_streams, 1, size.live_script)
        )
        probes = [_memory_and_lag(server, streams)]
        if stack.target.is_turnkeep:
            probes.append(_status_times(server, session, streams))
        probed = await asyncio.gather(*probes)
    replies = streams.result()
    spans = [(reply.deltas[0][0], reply.deltas[-1][0]) for reply in replies]
    most_at_once = max(sum(a <= first <= b for a, b in spans) for first, _ in spans)
    return {
        "not_live_at_once": size.live_streams - most_at_once,
        "cpu_ms": cost.server_ms,
        "driver_cpu_ms": (time.process_time() - driver_s) * 1000 / size.live_streams,
        "model_cpu_ms": (cpu_ms(stack.model_process.pid) - model_ms) / size.live_streams,
        **await smoothness(load, replies),
        **{name: value for figures in probed for name, value in figures.items()},
        "model_gap_p99_ms": await _model_gap_p99_ms(stack, replies),
    }


async def _memory_and_lag(server, streams):
    memory, lags = [], []
    while not streams.done():
        memory.append(server.rss_mib())
        due = time.monotonic() + SAMPLE_SECONDS
        await asyncio.sleep(SAMPLE_SECONDS)
        lags.append(ms_since(due))
    return {"peak_mib": max(memory), "driver_lag_p99_ms": percentile(lags, 99)}


async def _status_times(server, session, streams):
    prober, times = Turnkeep(server.address), []
    while not streams.done():
        start = time.monotonic()
        await prober.api.Status(session_key=session, timeout=60)
        times.append(ms_since(start))
        await asyncio.wait([streams], timeout=SAMPLE_SECONDS)
    await prober.close()
    return {"status_p50_ms": percentile(times, 50), "status_max_ms": max(times)}


async def _model_gap_p99_ms(stack, replies):
    calls = await stack.model.calls([reply.turn for reply in replies])
    pairs = (pair for made in calls for pair in itertools.pairwise(made[-1]["sent"]))
    return percentile([later - earlier for earlier, later in pairs if later > earlier], 99) * 1000
