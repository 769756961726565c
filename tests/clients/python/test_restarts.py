"""The clients, against a server that is killed or redeployed under them."""

import asyncio
import signal
import threading

import pytest

from tests.support.scripted import Gate, Say, Use
from turnkeep.client import Unavailable


@pytest.mark.parametrize("number", [signal.SIGKILL, signal.SIGTERM], ids=["kill", "deploy"])
async def test_a_stream_goes_on_across_a_restart_mid_reply(spawn, connect, model, number):
    server = await spawn("server.drain = 0")
    model.script(Say("first é", Gate()), Say("second ", "語"))
    shown, taken_back = "", []
    turn = connect(server.address).stream("hi")
    restart = None

    async def replace_server():
        await server.signal(number)
        await server.start()

    async for text in turn.text(taken_back.append):
        shown += text
        restart = restart or asyncio.create_task(replace_server())
    await restart
    assert (shown, taken_back) == ("first ésecond 語", [len("first é")])
    assert [each.text for each in (await turn.result()).messages] == ["hi", "second 語"]


async def test_a_first_call_that_was_under_way_rides_out_a_restart(spawn, connect, model):
    server, gate = await spawn(), Gate()
    model.script(Say("lost", gate), Say("found"))
    running = asyncio.ensure_future(connect(server.address).run("hi"))
    await gate.reached()
    await server.restart()
    assert [each.text for each in (await running).messages] == ["hi", "found"]


async def test_a_tool_that_spans_a_restart_runs_once(spawn, connect, model):
    server = await spawn()
    started, killed, runs = threading.Event(), threading.Event(), []

    def charge():
        runs.append(1)
        started.set()
        assert killed.wait(30)
        return "charged"

    model.script(Say(calls=[Use("charge")]), Say("done"))
    running = asyncio.ensure_future(connect(server.address).run("hi", tools=[charge]))
    assert await asyncio.to_thread(started.wait, 30)
    await server.kill()
    killed.set()
    await server.start()
    result = await running
    assert (result.output, result.tool_results[0].content, runs) == ("done", "charged", [1])


async def test_a_stream_whose_server_stays_away_raises(spawn, connect, model):
    server = await spawn()
    model.script(Say("a", Gate()))
    with pytest.raises(Unavailable):
        async for _ in connect(server.address, retry_for=0.2).stream("hi").text():
            await server.kill()
