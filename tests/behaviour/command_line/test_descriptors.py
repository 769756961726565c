"""`turnkeep serve` under a low limit on open files."""

import asyncio
import sys

from tests.support.scripted import Gate, Say
from turnkeep import v1


def under(limit):
    serve = [sys.executable, "-m", "turnkeep_server.cli"]
    return ["sh", "-c", f'ulimit {limit} && exec "$@"', "sh", *serve]


async def start_turns(server, count):
    started = await asyncio.gather(*(server.api.Start(task="hi") for _ in range(count)))
    return [each.session_id for each in started]


async def states_of(server, sessions):
    return {(await server.api.wait(each)).state for each in sessions}


async def test_a_low_soft_limit_is_raised(spawn, model):
    server, gate, all_running = await spawn(command=under("-Sn 64")), Gate(), asyncio.Event()
    asked = []

    def respond(request):
        asked.append(request)
        if len(asked) == 100:
            all_running.set()
        return Say(gate, "done")

    model.respond = respond
    sessions = await start_turns(server, 100)
    await all_running.wait()
    gate.open()
    assert await states_of(server, sessions) == {v1.AGENT_STATE_COMPLETED}


async def test_under_a_low_hard_limit_turns_queue(spawn, model):
    server, gate = await spawn(command=under("-n 96")), Gate()
    model.respond = lambda _: Say(gate, "done")
    sessions = await start_turns(server, 100)
    assert (await server.api.ListSessions(states=[v1.AGENT_STATE_QUEUED])).sessions
    gate.open()
    assert await states_of(server, sessions) == {v1.AGENT_STATE_COMPLETED}
    assert any('"max_running_sessions": 16' in line for line in server.log)
