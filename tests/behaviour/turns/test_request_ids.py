import asyncio

import pytest

from tests.support.calls import of_kind, read_all, refused, tool
from tests.support.scripted import Fail, Gate, Say, Use
from turnkeep import v1

STEPPED = v1.AgentConfig(step_mode=True)


async def test_a_retry_attaches_to_the_first_turn_through_any_rpc(api, model):
    first = await api.run(request_id="r")
    assert await api.run(request_id="r") == first
    assert (await api.Start(task="hi", request_id="r")).turn_id == first.turn_id
    sent = await api.SendMessage(session_id=first.session_id, message="hi", request_id="r")
    assert sent.turn_id == first.turn_id
    events = await read_all(api.RunStream(task="hi", request_id="r"))
    assert events == (await api.log(first.session_id))[1:]
    assert await read_all(api.RunStream(task="hi", request_id="r", after_sequence=4)) == events[3:]
    assert len(model.requests) == 1


async def test_retries_that_arrive_together_make_one_turn(api, model):
    existing = (await api.CreateSession()).session.session_id
    for number, target in enumerate([{}, {"session_key": "k"}, {"session_id": existing}]):
        fields = target | {"request_id": f"r{number}", "on_busy": v1.ON_BUSY_REJECT}
        results = await asyncio.gather(*(api.run(**fields) for _ in range(8)))
        assert all(result == results[0] for result in results)
    assert len(model.requests) == len((await api.ListSessions()).sessions) == 3


async def test_a_retry_neither_interrupts_nor_steers_its_own_turn(api, model):
    model.script(Say("once", gate := Gate()))
    first = await api.Start(task="hi", session_key="k", request_id="r")
    for on_busy in v1.OnBusy.values():
        assert await api.Start(task="hi", session_key="k", request_id="r", on_busy=on_busy) == first
    gate.open()
    result = await api.wait(first.session_id)
    assert [message.text for message in result.messages] == ["hi", "once"]
    assert result.state == v1.AGENT_STATE_COMPLETED


async def test_a_retry_gets_the_first_ending_even_from_a_stopped_session(api, model):
    model.script(Fail(401))
    failed = await api.run(request_id="r")
    await api.Stop(session_id=failed.session_id)
    assert failed.state == v1.AGENT_STATE_FAILED
    assert await api.run(request_id="r") == failed


async def test_a_reused_id_with_other_content_is_refused_and_names_the_first_turn(api):
    first = await api.run(session_key="k", request_id="r")
    before = await api.log(first.session_id)
    for other in [
        {"task": "other"},
        {"session_key": "other"},
        {"session_key": ""},
        {"config": STEPPED},
        {"context_json": "{}"},
        {"attachments": [{"media_type": "text/plain", "data": b"x"}]},
    ]:
        with refused("ALREADY_EXISTS", "REQUEST_ID_REUSED", "request_id") as caught:
            await api.Start(**{"task": "hi", "session_key": "k", "request_id": "r"} | other)
        assert first.turn_id in caught.value.details()
    for other_rpc in (api.Interrupt, api.Resume):
        with refused("ALREADY_EXISTS", "REQUEST_ID_REUSED"):
            await other_rpc(session_id=first.session_id, request_id="r")
    assert await api.log(first.session_id) == before
    assert len((await api.ListSessions()).sessions) == 1


async def test_a_repeated_create_returns_the_first_session(api):
    made = await asyncio.gather(*(api.CreateSession(request_id="r") for _ in range(5)))
    assert len({each.session.session_id for each in made}) == 1
    with refused("ALREADY_EXISTS", "REQUEST_ID_REUSED"):
        await api.CreateSession(request_id="r", labels={"a": "b"})
    assert len((await api.ListSessions()).sessions) == 1


async def test_a_repeated_interrupt_gives_its_first_answer_and_spares_later_turns(api):
    session_id = (await api.CreateSession(config=STEPPED)).session.session_id
    assert not (await api.Interrupt(session_id=session_id, request_id="early")).interrupted
    await api.run(session_id=session_id)
    successor = await api.run(session_id=session_id)
    twins = [api.Interrupt(session_id=session_id, request_id="r") for _ in range(4)]
    assert all(response.interrupted for response in await asyncio.gather(*twins))
    assert not (await api.Interrupt(session_id=session_id, request_id="early")).interrupted
    session = await api.status(session_id)
    assert (session.turn_id, session.state) == (successor.turn_id, v1.AGENT_STATE_PAUSED)


async def test_a_repeated_resume_does_not_run_another_step(api, model):
    model.script(Say(calls=[Use("add")]))
    session_id = (await api.run(config={"step_mode": True, "client_tools": [tool()]})).session_id
    await api.Resume(session_id=session_id, request_id="r")
    await api.answer(session_id, (await api.wait(session_id)).pending_tool_calls[0])
    again = await api.Resume(session_id=session_id, request_id="r")
    assert again.session.state == v1.AGENT_STATE_PAUSED
    assert len(of_kind(await api.log(session_id), "iteration_started")) == 1


@pytest.mark.parametrize(
    "other",
    [
        None,
        {"task_id": "t", "dispatch_generation": 2},
        {"task_id": "u", "dispatch_generation": 1},
        {"task_id": "t", "dispatch_generation": 1, "attempt_id": "a"},
    ],
)
async def test_another_attempt_is_other_content(api, other):
    attempt = {"task_id": "t", "dispatch_generation": 1}
    for request_id, first, second in (("a", attempt, other), ("b", other, attempt)):
        turn_id = (await api.run(request_id=request_id, attempt=first)).turn_id
        assert (await api.run(request_id=request_id, attempt=first)).turn_id == turn_id
        with refused("ALREADY_EXISTS", "REQUEST_ID_REUSED", "request_id"):
            await api.run(request_id=request_id, attempt=second)


async def test_a_retry_from_a_client_that_has_begun_to_merge_still_matches(api):
    sent = {"request_id": "r", "config": {"temperature": 1}}
    turn_id = (await api.run(**sent)).turn_id
    assert (await api.run(**sent, merge_config=True)).turn_id == turn_id
