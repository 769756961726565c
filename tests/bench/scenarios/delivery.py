"""From an event to its webhook and its feed reader on an idle server, and what idling costs.

An event's time is from before its commit, so each delay includes the commit.
"""

import asyncio
import time
from datetime import datetime

from tests.bench.load import percentile
from tests.bench.processes import cpu_ms
from tests.support.webhooks import ENVIRON, Receiver, open_feed, take

MOST = {"webhook_p99_ms": 100}
QUIET_SECONDS = 0.1


async def measure(stack, load, size):
    stack.environ |= ENVIRON
    async with Receiver() as receiver:
        server = await stack.launch(receiver.toml(more='events = ["turn_finished"]'))
        stream, _ = await open_feed(server.api, kinds=["turn_finished"], timeout=None)
        by_feed = []
        for count in range(1, size.samples + 2):
            await asyncio.sleep(QUIET_SECONDS)
            _, delay = await asyncio.gather(load.turn(server.client), _next_delay_ms(stream))
            by_feed.append(delay)
            await receiver.received(count)
        by_webhook = [
            (each.time - datetime.fromisoformat(each.body["timestamp"]).timestamp()) * 1000
            for each in receiver.arrivals
        ]
        idle_seconds = size.samples / 3
        before = cpu_ms(server.pid) + stack.database_cpu_ms()
        await asyncio.sleep(idle_seconds)
        idle_ms = cpu_ms(server.pid) + stack.database_cpu_ms() - before
    figures = {"idle_cpu_ms_a_second": idle_ms / idle_seconds}
    for name, (_warming_up, *delays) in (("webhook", by_webhook), ("feed", by_feed)):
        figures |= {f"{name}_p{rank}_ms": percentile(delays, rank) for rank in (50, 99)}
    return figures


async def _next_delay_ms(stream):
    [response] = await take(stream, 1)
    return (time.time_ns() - response.event.time.ToNanoseconds()) / 1e6
