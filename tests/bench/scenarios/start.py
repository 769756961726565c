"""Launch on an empty store to the first reply, and memory when idle after it."""

import asyncio
import time


async def measure(stack, load, size):
    server = await stack.launch()
    await load.turn(server.client)
    replied = time.monotonic()
    await asyncio.sleep(0.5)
    return {
        "ready_s": server.ready - server.launched,
        "first_reply_s": replied - server.launched,
        "idle_mib": server.rss_mib(),
    }
