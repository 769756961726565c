"""Mixed load with cancels: the peaks of memory, descriptors and WAL in each quarter of the time."""

import asyncio
import contextlib
import random
import time

from tests.bench.filling import with_tool
from tests.bench.script import Turn
from turnkeep import v1


async def measure(stack, load, size):
    server = await stack.launch()
    seconds = size.soak_minutes * 60
    start = time.monotonic()

    async def call(seed):
        choose = random.Random(seed)
        while time.monotonic() < start + seconds:
            for action in choose.sample(ACTIONS, len(ACTIONS)):
                await action(load, server)

    gauges = {"mib": server.rss_mib, "descriptors": server.descriptors, "wal_mib": stack.wal_mib}
    figures = {f"{name}_quarter_{quarter}": 0 for name in gauges for quarter in range(1, 5)}
    async with asyncio.TaskGroup() as callers:
        for seed in range(size.callers):
            callers.create_task(call(seed))
        for quarter in range(1, 5):
            for _ in range(10):
                await asyncio.sleep(seconds / 40)
                for name, read in gauges.items():
                    key = f"{name}_quarter_{quarter}"
                    figures[key] = max(figures[key], read())
    return {"minutes": size.soak_minutes} | figures


async def _conversation(load, server):
    session = Turn().session
    for _ in range(5):
        await load.turn(server.client, Turn(session=session))


async def _paced(load, server):
    await load.turn(server.client, Turn("paced"))


async def _tool(load, server):
    turn = Turn("tool")
    waiting = await server.api.run(turn.message, config=with_tool())
    await load.answer_tool(server.api, turn, waiting.session_id)


async def _interrupted(load, server):
    ((_, session_id),) = await load.in_flight(server.api, 1)
    await server.api.Interrupt(session_id=session_id)
    await _expect_interrupted(load, server, session_id)


async def _cancelled(load, server):
    turn = Turn("hang")
    async with contextlib.aclosing(server.client.send(turn, abort_on_cancel=True)) as texts:
        await anext(texts)
    status = await server.api.Status(session_key=turn.session)
    await _expect_interrupted(load, server, status.session.session_id)


async def _expect_interrupted(load, server, session_id):
    state = (await server.api.wait(session_id, timeout=60)).state
    load.check(state == v1.AGENT_STATE_INTERRUPTED, f"not interrupted: {v1.AgentState.Name(state)}")


ACTIONS = (_conversation, _paced, _tool, _interrupted, _cancelled)
