"""SIGTERM, and rolling restarts."""

import asyncio
import itertools
import random
import signal

from tests.faults.chaos.client import Client
from tests.faults.chaos.evidence import Evidence
from tests.faults.chaos.model import Pause
from tests.support.calls import kinds, read_all, read_until, refused
from tests.support.probes import callers, health_becomes, mid_reply
from tests.support.scripted import Gate, Say
from turnkeep import v1

# No lease runs out in these tests, so whatever moves was handed over.
LONG_LEASE = ["--lease-seconds", "600"]


async def test_a_draining_replica_finishes_its_call_and_passes_on_the_rest(spawn, serve, model):
    leaving = await spawn(flags=LONG_LEASE, environ={"OPENAI_API_KEY": "leaving"})
    other = await serve(environ={"OPENAI_API_KEY": "other"})
    session_id, gate = await mid_reply(leaving, model)
    await leaving.api.SendMessage(session_id=session_id, message="next")
    stream = leaving.api.Watch(session_id=session_id, follow=True)
    await read_until(stream, "delta")
    await health_becomes(leaving, serving=True)

    leaving.process.send_signal(signal.SIGTERM)
    await health_becomes(leaving, serving=False)
    with refused("UNAVAILABLE", "SERVER_DRAINING"):
        await leaving.api.Start(task="too late")
    gate.open()
    finished = (await read_until(stream, "turn_finished"))[-1].turn_finished
    assert finished.result.output == "first rest"
    with refused("UNAVAILABLE", "SERVER_DRAINING"):
        await read_all(stream)
    assert await leaving.process.wait() == 0
    assert (await other.api.wait(session_id)).output == "echo: next"
    assert callers(model) == ["leaving", "other"]


async def test_leases_handed_back_do_not_count_as_crashes(serve, model):
    """Five crashes in a row would fail the turn."""
    gate = Gate()
    model.respond = lambda _: Say("whole", gate)
    server = await serve(lease_seconds=600)
    session_id = (await server.api.Start(task="hi")).session_id
    for calls in range(1, 7):
        await model.received(calls)
        stream = server.api.Watch(session_id=session_id)
        await read_until(stream, "delta")
        leaving, server = server, await serve(lease_seconds=600)
        await leaving.stop()
        with refused("UNAVAILABLE", "SERVER_DRAINING"):
            await read_all(stream)
    await model.received(7)
    gate.open()
    assert (await server.api.wait(session_id)).output == "whole"
    assert kinds(await server.api.log(session_id)).count("draft_discarded") == 6


async def test_a_rolling_restart_under_load_fails_no_turn(spawn, model):
    model.respond = lambda received: Say("echo: ", Pause(0.2), received.last_user_text)
    servers = await asyncio.gather(*(spawn(flags=LONG_LEASE) for _ in range(2)))
    evidence, done = Evidence(), asyncio.Event()
    client = Client([server.api for server in servers], random.Random(1), evidence)

    async def converse(key):
        for number in itertools.count():
            task = f"{key}{number}"
            ran = await client.call("Run", session_key=key, task=task, request_id=task)
            assert (ran.result.state, ran.result.output) == (
                v1.AGENT_STATE_COMPLETED,
                f"echo: {task}",
            )
            if done.is_set():
                return

    async with asyncio.TaskGroup() as group:
        for key in "abcdefgh":
            group.create_task(converse(key))
        for server in servers:
            await model.received(len(model.requests) + 16)
            assert await server.signal(signal.SIGTERM) == 0
            await server.start()
        done.set()
    assert evidence.retries > 0
    assert len(model.requests) == evidence.calls["Run"]
