"""A steady mixed load with cancels, over both ports: memory, descriptors and WAL in each quarter.

A few actions start each second, in about a quarter of a core, so it can last beside other work.
Flatness compares the medians of the last quarter and the second, since the first fills the caches
and a peak says more about the machine's other work. A run of minutes may still be filling them.
"""

import asyncio
import contextlib
import random
import time
from collections import defaultdict
from functools import partial
from statistics import median

from tests.bench import clients
from tests.bench.filling import with_tool
from tests.bench.load import TURN_ERRORS
from tests.bench.processes import cpu_ms, free_port
from tests.bench.script import Turn
from turnkeep import v1

ACTIONS_PER_SECOND = 4
SAMPLES = 30  # Of each gauge, in each quarter.
MOST = {"mib_growth_percent": 5, "descriptors_growth_percent": 15, "wal_mib_growth_percent": 25}


async def measure(stack, load, size):
    address, seconds = f"127.0.0.1:{free_port()}", size.soak_minutes * 60
    server = await stack.launch(f'[server]\nhttp_listen = "{address}"')
    actions = [partial(_tool, load, server), partial(_interrupted, load, server)]
    gauges = {"mib": server.rss_mib, "descriptors": server.descriptors, "wal_mib": stack.wal_mib}
    async with contextlib.AsyncExitStack() as cleanup:
        for kind, at, cancel in (
            (clients.Turnkeep, server.address, _abort),
            (clients.TurnkeepUnbatched, server.address, _abort),
            (clients.Connect, address, _abort),
            (clients.Responses, address, _leave_and_stop),
            (clients.AgUi, address, _leave_and_stop),
        ):
            client = kind(at)
            cleanup.push_async_callback(client.close)
            actions += 3 * [partial(_conversation, load, client)]
            actions += 3 * [partial(_cancelled, load, server, client, cancel)]
            actions.append(partial(_paced, load, client))
        start, before = time.monotonic(), _cpu_ms(stack, server)
        readings, _ = await asyncio.gather(
            _read(gauges, seconds), _act(load, actions, seconds, size.callers)
        )
        cores = (_cpu_ms(stack, server) - before) / 1000 / (time.monotonic() - start)
    return {"minutes": size.soak_minutes, "cores_in_all": cores} | trends(readings)


def trends(readings):
    """From each gauge's readings, which are evenly spaced."""
    figures = {}
    for name, values in readings.items():
        quarters = [values[n * len(values) // 4 : (n + 1) * len(values) // 4] for n in range(4)]
        for number, quarter in enumerate(quarters, 1):
            figures[f"{name}_quarter_{number}_median"] = median(quarter)
            figures[f"{name}_quarter_{number}_peak"] = max(quarter)
        figures[f"{name}_growth_percent"] = 100 * (median(quarters[3]) / median(quarters[1]) - 1)
    return figures


def _cpu_ms(stack, server):
    others = cpu_ms(server.pid) + cpu_ms(stack.model_process.pid) + stack.database_cpu_ms()
    return time.process_time() * 1000 + others


async def _read(gauges, seconds):
    readings, start = defaultdict(list), time.monotonic()
    for sample in range(1, 4 * SAMPLES + 1):
        await asyncio.sleep(start + seconds * sample / (4 * SAMPLES) - time.monotonic())
        for name, read in gauges.items():
            readings[name].append(read())
    return readings


async def _act(load, actions, seconds, most_at_once):
    """Deals the actions as a deck, again and again. One that fails counts as a wrong reply."""
    dice, cards, end = random.Random(1), [], time.monotonic() + seconds
    room = asyncio.Semaphore(most_at_once)

    async def take(action):
        try:
            await action()
        except TURN_ERRORS as error:
            load.check(False, repr(error))
        finally:
            room.release()

    async with asyncio.TaskGroup() as group:
        while time.monotonic() < end:
            cards = cards or dice.sample(actions, len(actions))
            await room.acquire()
            group.create_task(take(cards.pop()))
            await asyncio.sleep(1 / ACTIONS_PER_SECOND)


async def _conversation(load, client):
    session = Turn().session
    for _ in range(5):
        await load.turn(client, Turn(session=session))


async def _paced(load, client):
    await load.turn(client, Turn("paced"))


async def _tool(load, server):
    turn = Turn("tool")
    waiting = await server.api.run(turn.message, config=with_tool())
    await load.answer_tool(server.api, turn, waiting.session_id)


async def _interrupted(load, server):
    ((_, session_id),) = await load.in_flight(server.api, 1)
    await server.api.Interrupt(session_id=session_id)
    await _expect_interrupted(load, server, session_id)


async def _cancelled(load, server, client, cancel):
    named = await cancel(client, Turn("hang"))
    status = await server.api.Status(**named)
    await _expect_interrupted(load, server, status.session.session_id)


async def _abort(client, turn):
    await _leave(client.send(turn, abort_on_cancel=True))
    return {"session_key": turn.session}


async def _leave_and_stop(client, turn):
    """In these protocols a turn outlives its connection."""
    await _leave(client.send(turn))
    return await client.stop(turn)


async def _leave(texts):
    async with contextlib.aclosing(texts):
        await anext(texts)


async def _expect_interrupted(load, server, session_id):
    state = (await server.api.wait(session_id, timeout=60)).state
    load.check(state == v1.AGENT_STATE_INTERRUPTED, f"not interrupted: {v1.AgentState.Name(state)}")
