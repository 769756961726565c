"""200 turns at once, on a provider that takes 5 calls a second and gives no `Retry-After`."""

import time

MOST = {"requests_a_turn": 2}


async def measure(stack, load, size):
    server = await stack.launch()
    await stack.model.limit(5)
    began, turns = time.monotonic(), 2 * size.in_flight
    await load.many(server.client, turns)
    seconds, requests = time.monotonic() - began, await stack.model.limit(None)
    return {"requests": requests, "requests_a_turn": requests / turns, "all_done_s": seconds}
