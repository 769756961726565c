"""One owner's time to first token, alone and behind another owner's 10,000 queued turns.

The model takes 500 ms to start. Turns that hang fill the busy owner's slots until all are queued.
"""

import asyncio
import secrets
from statistics import median

from tests.bench.script import Turn
from turnkeep import v1

MOST = {"crowded_over_alone": 2}
SETTINGS = """
[auth]
tokens = [
    {{ name = "busy", token_env = "BUSY_TOKEN", owner = "busy", scopes = ["run", "read"] }},
    {{ name = "quiet", token_env = "QUIET_TOKEN", owner = "quiet", scopes = ["run", "read"] }},
]
[limits]
max_running_turns = {slots}
"""
AT_ONCE = 200


async def measure(stack, load, size):
    busy, quiet = (_credentials(stack, name) for name in ("BUSY_TOKEN", "QUIET_TOKEN"))
    server = await stack.launch(SETTINGS.format(slots=size.owner_slots))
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


def _credentials(stack, variable):
    token = stack.environ[variable] = secrets.token_hex(32)
    return {"metadata": [("authorization", f"Bearer {token}")]}
