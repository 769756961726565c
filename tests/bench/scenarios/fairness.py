"""One owner's time to first token, alone and behind another owner's 10,000 queued turns.

The model takes 500 ms to start. Turns that hang fill the busy owner's slots until all are queued.
"""

import asyncio
from statistics import median

from tests.bench import owners
from tests.bench.script import Turn
from turnkeep import v1

MOST = {"crowded_over_alone": 2}
AT_ONCE = 200


async def measure(stack, load, size):
    busy, quiet = owners.busy_and_quiet(stack)
    server = await stack.launch(
        f"{owners.SETTINGS}[limits]\nmax_running_turns = {size.owner_slots}"
    )
    api = server.api

    async def first_tokens_ms(count):
        replies = [await load.turn(server.client, Turn("slow"), **quiet) for _ in range(count)]
        return [reply.first_ms for reply in replies if reply.whole]

    async def start(turns):
        sessions = []
        for index in range(0, len(turns), AT_ONCE):
            calls = [api.Start(task=turn.message, **busy) for turn in turns[index:][:AT_ONCE]]
            sessions += [started.session_id for started in await asyncio.gather(*calls)]
        return sessions

    alone = median(await first_tokens_ms(3))
    hanging = await start([Turn("hang") for _ in range(size.owner_slots)])
    queued = await start(backlog := [Turn("slow") for _ in range(size.queued_turns)])
    await asyncio.gather(*(api.Interrupt(session_id=each, **busy) for each in hanging))
    load.check_result(backlog[0], await api.wait(queued[0], **busy))
    crowded = await first_tokens_ms(size.samples // 3)
    last = (await api.Status(session_id=queued[-1], **busy)).session
    assert last.state == v1.AGENT_STATE_QUEUED, "the queue ran out before the last sample"
    return {
        "alone_ms": alone,
        "crowded_ms": median(crowded),
        "crowded_worst_ms": max(crowded),
        "crowded_over_alone": median(crowded) / alone,
    }
