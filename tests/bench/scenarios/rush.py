"""Live turns and another schedule, while 2,000 schedules or delayed turns fall due at once.

The model takes 500 ms to start. The crowd's owner has the default of 256 running turns.
"""

import asyncio
import time
from statistics import median

from tests.bench.filling import add_schedules, fill_delayed
from tests.bench.script import Turn
from tests.support import tenants
from tests.support.schedules import put, until
from turnkeep import v1

CROWDS = {"schedules": add_schedules, "delayed": fill_delayed}
OWNER = '[[auth.tokens]]\nname = "busy"\ntoken_env = "BUSY"\nowner = "default"\nscopes = ["run"]\n'
TOKEN = "the-dummy-token-of-the-busy-owner"
UNFINISHED = (v1.AGENT_STATE_QUEUED, v1.AGENT_STATE_RUNNING)


async def measure(stack, load, size):
    stack.environ |= tenants.ENVIRON | {"BUSY": TOKEN}
    toml = f"{OWNER}{tenants.TOML}[limits]\nmax_running_turns = {size.owner_slots}"
    count, figures = size.queued_turns // 5, {}
    for name, fill in CROWDS.items():
        await fill(stack, count, Turn("slow"), seconds=2)
        await asyncio.sleep(2)
        server = await stack.launch(toml)
        found = await _beside_crowd(server, load)
        figures |= {f"{name}_{key}": value for key, value in found.items()}
        server.terminate()
        await server.exited()
    return figures


async def _beside_crowd(server, load):
    busy, quiet = tenants.bearing(server, TOKEN), tenants.tenant(server, "acme")

    async def first_token_ms(token):
        metadata = [("authorization", f"Bearer {token}")]
        replies = [await load.turn(server.client, Turn("slow"), metadata=metadata) for _ in "12345"]
        return [reply.first_ms for reply in replies]

    async def schedule_late_ms():
        await put(quiet, request={"task": Turn().message}, every={"seconds": 2})
        schedule = await until(quiet, lambda it: it.started_count)
        await quiet.DeleteSchedule(schedule_id="job")
        await quiet.wait(schedule.last_session_id)
        ended = (await quiet.log(schedule.last_session_id))[-1].time
        return (ended.ToMicroseconds() - schedule.last_time.ToMicroseconds()) / 1000

    own, other, late = await asyncio.gather(
        first_token_ms(TOKEN), first_token_ms(tenants.ENVIRON["T_acme_all"]), schedule_late_ms()
    )
    while (await busy.ListTurns(states=UNFINISHED, page_size=1)).turns:  # noqa: ASYNC110
        await asyncio.sleep(0.25)
    seconds = time.monotonic() - server.ready
    return {
        "own_ms": median(own),
        "own_worst_ms": max(own),
        "other_ms": median(other),
        "other_worst_ms": max(other),
        "other_schedule_ended_ms": late,
        "all_done_s": seconds,
    }
