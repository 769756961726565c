"""A shutdown waits for the tools that could not be run again."""

import asyncio

from tests.support.effects import TOOLS, Effects
from tests.support.plans import Follower, outcomes, plan, use
from turnkeep_server.base import limits


async def running(serve, model, effects, monkeypatch, name, **settings):
    monkeypatch.setattr(limits, "DRAIN_SECONDS", 0)
    model.respond = Follower()
    server = await serve(TOOLS, **settings)
    return server, await effects.start(server.api, plan(use(name))), await effects.next()


def lines(server_log, text):
    return [entry for entry in server_log if text in entry["event"]]


async def test_by_default_it_waits_past_the_drain_and_says_what_for(
    serve, model, server_log, monkeypatch
):
    async with Effects() as effects:
        server, session_id, effect = await running(
            serve, model, effects, monkeypatch, "act", drain=None
        )
        stopping = asyncio.create_task(server.stop())
        while not lines(server_log, "waiting for a tool"):
            await server.api.status(session_id)
        effect.finish()
        await stopping
    assert lines(server_log, "waiting for a tool")[0]["tool"] == "act"
    assert lines(server_log, "cut a tool") == []
    assert outcomes(await (await serve(TOOLS)).api.wait(session_id)) == ["RETURNED"]


async def test_a_written_drain_cuts_it_with_a_warning(serve, model, server_log, monkeypatch):
    async with Effects() as effects:
        server, session_id, _ = await running(serve, model, effects, monkeypatch, "act", drain=0)
        await server.stop()
    (warning,) = lines(server_log, "cut a tool")
    assert (warning["log_level"], warning["tool"]) == ("warning", "act")
    assert outcomes(await (await serve(TOOLS)).api.wait(session_id)) == ["UNKNOWN"]


async def test_an_idempotent_tool_is_left_to_the_next_server(serve, model, server_log, monkeypatch):
    async with Effects() as effects:
        server, *_ = await running(serve, model, effects, monkeypatch, "act_again", drain=None)
        await server.stop()
    assert lines(server_log, "a tool") == []
