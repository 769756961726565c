"""A background tool holds the lease on one replica, while the conversation comes to another."""

import asyncio

import pytest

from tests.behaviour.over_time.test_background_calls import SLOW
from tests.behaviour.over_time.waits import next_result
from tests.support.calls import kinds, tool
from tests.support.effects import Effects
from tests.support.plans import Follower, plan, use
from turnkeep import v1
from turnkeep_server.engine import endings


@pytest.fixture
async def running(serve, model, monkeypatch):
    """Two replicas, and a session whose turn has ended while its tool runs on the first."""
    monkeypatch.setattr(endings, "PATIENCE_SECONDS", 3600)  # No lease may need to be revoked.
    model.respond = Follower()
    here, there = [await serve(SLOW, lease_seconds=60, drain=30) for _ in range(2)]
    async with Effects() as effects:
        session_id = await effects.start(here.api, plan(use("act")), client_tools=[tool("look")])
        assert (await here.api.wait(session_id)).done
        yield here, there.api, session_id, await effects.next()


async def test_messages_and_interrupts_leave_the_tool_running(running):
    here, api, session_id, effect = running
    assert (await api.run("any news?", session_id=session_id)).output == "echo: any news?"
    waiting = await api.run(plan(use("look")), session_id=session_id)
    assert (await api.Interrupt(session_id=session_id)).interrupted
    after = (await api.log(session_id))[waiting.last_sequence :]
    assert kinds(after) == ["tool_finished", "iteration_finished", "turn_finished"]

    draining = asyncio.create_task(here.stop())
    effect.finish("acted")
    assert (await next_result(api, session_id, after[-1].sequence)).output == "echo: acted"
    await draining


async def test_stop_ends_a_waiting_turn_and_the_call_in_one_commit(running):
    here, api, session_id, _ = running
    await api.run(plan(use("look")), session_id=session_id)
    session = (await api.Stop(session_id=session_id)).session
    assert (session.state, session.background_calls) == (v1.AGENT_STATE_STOPPED, 0)
    await here.parts.leases.all_ended()
