"""Pausing, interrupting and stopping the turn that is under way."""

import asyncio

import pytest

from tests.support.calls import kinds, of_kind, read_all, read_until, refused, tool
from tests.support.scripted import Gate, Say, Use
from turnkeep import v1

CONFIG = v1.AgentConfig(client_tools=[tool()])


async def mid_reply(api, model, **reply):
    model.script(Say("so far", gate := Gate(), " and more", **reply))
    stream = api.RunStream(task="hi", config=CONFIG)
    return (
        (await read_until(stream, lambda e: e.delta.text == "so far"))[-1].session_id,
        stream,
        gate,
    )


async def test_a_pause_lets_the_model_finish_and_hands_out_nothing(api, model):
    session_id, _, gate = await mid_reply(api, model, calls=[Use("add")])
    asked = (await api.Pause(session_id=session_id)).session
    assert (asked.state, asked.pause_requested) == (v1.AGENT_STATE_RUNNING, True)
    assert (await api.Pause(session_id=session_id)).session == asked
    gate.open()
    paused = await api.wait(session_id)
    assert (paused.state, paused.output) == (v1.AGENT_STATE_PAUSED, "so far and more")
    assert not paused.pending_tool_calls
    resumed = (await api.Resume(session_id=session_id)).session
    assert (resumed.state, len(resumed.pending_tool_calls)) == (v1.AGENT_STATE_WAITING_TOOL, 1)


async def test_resume_withdraws_a_pause_that_is_not_reached_and_is_otherwise_a_no_op(api, model):
    session_id, _, gate = await mid_reply(api, model, calls=[Use("add")])
    await api.Pause(session_id=session_id)
    resumed = (await api.Resume(session_id=session_id)).session
    assert not resumed.pause_requested
    assert (await api.Resume(session_id=session_id)).session == resumed
    gate.open()
    assert (await api.wait(session_id)).state == v1.AGENT_STATE_WAITING_TOOL


async def test_a_waiting_turn_pauses_at_once_and_still_takes_answers(api, model):
    model.script(Say(calls=[Use("add")]))
    waiting = await api.run(config=CONFIG)
    named = {"session_id": waiting.session_id}
    assert (await api.Pause(**named)).session.state == v1.AGENT_STATE_PAUSED
    answered = await api.answer(waiting.session_id, waiting.pending_tool_calls[0])
    assert (answered.state, len(model.requests)) == (v1.AGENT_STATE_PAUSED, 1)
    await api.Resume(**named)
    assert (await api.wait(**named)).state == v1.AGENT_STATE_COMPLETED
    for command in (api.Pause, api.Resume):
        with refused("FAILED_PRECONDITION", "NO_ACTIVE_TURN"):
            await command(**named)


async def test_an_interrupt_keeps_the_partial_reply_and_lets_queued_turns_go_on(api, model):
    session_id, stream, gate = await mid_reply(api, model, reasoning="hmm")
    await api.SendMessage(session_id=session_id, message="next")
    assert (await api.Interrupt(session_id=session_id, reason="enough")).interrupted
    result = of_kind(await api.log(session_id), "turn_finished")[0].result
    assert (result.state, result.output) == (v1.AGENT_STATE_INTERRUPTED, "so far")
    assert (result.stop_reason, result.interrupt_reason) == (v1.STOP_REASON_INTERRUPTED, "enough")
    (reply,) = of_kind(await read_all(stream), "assistant_message")
    assert (reply.partial, reply.reasoning) == (True, "hmm")
    await gate.abandoned()
    assert (await api.wait(session_id)).output == "echo: next"
    assert [message.text for message in model.requests[1].messages] == ["hi", "so far", "next"]
    assert not (await api.Interrupt(session_id=session_id)).interrupted


@pytest.mark.parametrize("handed_out", [True, False])
async def test_an_interrupt_settles_open_calls_and_the_next_turn_works(api, model, handed_out):
    session_id, _, gate = await mid_reply(api, model, calls=[Use("add"), Use("add")])
    if not handed_out:
        await api.Pause(session_id=session_id)
    gate.open()
    await api.wait(session_id)
    await api.Interrupt(session_id=session_id)
    outcome = v1.TOOL_OUTCOME_UNKNOWN if handed_out else v1.TOOL_OUTCOME_NOT_RUN
    assert [each.outcome for each in (await api.wait(session_id)).tool_results] == [outcome] * 2
    assert (await api.run("next", session_id=session_id)).output == "echo: next"


async def test_stop_ends_every_turn_and_leaves_the_session_readable(api, model):
    session_id, stream, gate = await mid_reply(api, model)
    await api.SendMessage(session_id=session_id, message="never")
    stopped = (await api.Stop(session_id=session_id)).session
    assert (stopped.state, stopped.queued_turns) == (v1.AGENT_STATE_STOPPED, 0)
    assert (await read_all(stream))[-1].turn_finished.result.output == "so far"
    await gate.abandoned()
    with refused("FAILED_PRECONDITION", "SESSION_STOPPED"):
        await api.SendMessage(session_id=session_id, message="more")
    assert (await api.Stop(session_id=session_id)).session == stopped
    finished = of_kind(await api.log(session_id), "turn_finished")
    assert [each.result.state for each in finished] == [v1.AGENT_STATE_STOPPED] * 2
    assert len(model.requests) == 1


async def test_a_turn_ends_once_when_its_answer_races_with_commands(api, model):
    model.respond = lambda _: Say("a", "b", "c")

    async def race(round_trips):
        named = {"session_id": (await api.Start(task="hi")).session_id}
        for _ in range(round_trips):
            await api.Status(**named)
        await asyncio.gather(api.Interrupt(**named), api.Stop(**named), api.Interrupt(**named))
        return kinds(await api.log(**named)).count("turn_finished")

    assert await asyncio.gather(*[race(n % 8) for n in range(24)]) == [1] * 24
