"""200 turns meet an outage, with a `kill -9` in the middle. `--minutes` says how long it lasts."""

import asyncio
import time

from tests.bench.script import Turn


async def measure(stack, load, size):
    server = await stack.launch()
    await load.turn(server.client)  # An address that has never answered is not waited for.
    await stack.model.limit(0)
    turns = [Turn() for _ in range(2 * size.in_flight)]
    started = await asyncio.gather(*(server.api.Start(task=turn.message) for turn in turns))
    await asyncio.sleep(size.soak_minutes * 30)
    before_kill = await stack.model.limit(0)
    server.kill()
    server = await stack.launch()
    await asyncio.sleep(size.soak_minutes * 30)
    after_kill, ended = await stack.model.limit(None), time.monotonic()
    for turn, each in zip(turns, started, strict=True):
        load.check_result(turn, await server.api.wait(each.session_id))
    return {
        "requests_before_kill": before_kill,
        "requests_after_kill": after_kill,
        "all_done_after_s": time.monotonic() - ended,
    }
