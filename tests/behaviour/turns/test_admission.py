import asyncio

import pytest

from tests.support.calls import kinds, of_kind, read_until, refused, tool
from tests.support.scripted import Gate, Say, Use
from turnkeep import v1
from turnkeep_server.base import limits

STEPPED = v1.AgentConfig(step_mode=True)


@pytest.fixture
def gate():
    return Gate()


@pytest.fixture
async def busy(api, model, gate):
    """A turn that is half way through its reply."""
    model.script(Say("half", gate, " whole"))
    stream = api.RunStream(task="first")
    return (await read_until(stream, "delta"))[-1]


def texts(request):
    return [message.text for message in request.messages]


async def test_a_created_session_is_idle_and_keeps_its_config_and_labels(api, model):
    config = v1.AgentConfig(system_prompt="be brief")
    session = (await api.CreateSession(config=config, labels={"team": "a"})).session
    assert (session.state, session.turn_id) == (v1.AGENT_STATE_IDLE, "")
    assert kinds(await api.log(session.session_id)) == ["session_created"]
    await api.run(session_id=session.session_id, labels={"team": "b"})
    assert model.requests[0].system == "be brief"
    assert (await api.status(session.session_id)).labels == {"team": "a"}


async def test_a_key_in_use_returns_its_session_unchanged(api):
    made = await asyncio.gather(*(api.CreateSession(session_key="k") for _ in range(5)))
    again = await api.CreateSession(session_key="k", config=STEPPED, labels={"a": "b"})
    assert all(response.session == again.session for response in made)


async def test_send_message_makes_no_session(api):
    with refused("NOT_FOUND", "SESSION_NOT_FOUND"):
        await api.SendMessage(session_key="nobody", message="hi")
    assert not (await api.ListSessions()).sessions


async def test_messages_sent_together_run_one_at_a_time_in_the_order_admitted(api):
    sent = await asyncio.gather(*(api.Start(task=f"m{n}", session_key="k") for n in range(8)))
    (session_id,) = {each.session_id for each in sent}
    await api.wait(session_id)
    log = await api.log(session_id)
    admitted = [event.turn_id for event in log if event.HasField("user_message")]
    edges = [e.turn_id for e in log if e.HasField("turn_started") or e.HasField("turn_finished")]
    assert sorted(admitted) == sorted(each.turn_id for each in sent)
    assert edges == [turn_id for turn_id in admitted for _ in range(2)]


@pytest.mark.parametrize("on_busy", [v1.ON_BUSY_UNSPECIFIED, v1.ON_BUSY_QUEUE])
async def test_a_queued_message_is_a_turn_after_the_active_one(api, model, busy, gate, on_busy):
    await api.SendMessage(session_id=busy.session_id, message="second", on_busy=on_busy)
    session = await api.status(busy.session_id)
    assert (session.turn_id, session.queued_turns) == (busy.turn_id, 1)
    gate.open()
    result = await api.wait(busy.session_id)
    assert [message.text for message in result.messages] == ["second", "echo: second"]
    assert texts(model.requests[-1]) == ["first", "half whole", "second"]


async def test_a_queued_config_takes_effect_only_when_its_turn_starts(api, model):
    first = await api.run(config=STEPPED)
    await api.Start(task="b", session_id=first.session_id, config={"system_prompt": "new"})
    await api.Start(task="c", session_id=first.session_id)
    await api.Resume(session_id=first.session_id)
    assert (await api.wait(first.session_id)).done
    assert [request.system for request in model.requests] == ["", "new", "new"]


async def test_run_behind_a_turn_that_needs_the_caller_returns_as_queued(api):
    paused = await api.run(config=STEPPED)
    queued = await api.run(session_id=paused.session_id)
    assert (queued.state, queued.done) == (v1.AGENT_STATE_QUEUED, False)
    assert queued.blocked_by_turn_id == paused.turn_id


async def test_a_steer_joins_the_turn_before_its_next_model_call(api, model, busy, gate):
    sent = await api.SendMessage(
        session_id=busy.session_id, message="shorter", on_busy=v1.ON_BUSY_STEER
    )
    gate.open()
    result = await api.wait(busy.session_id)
    assert sent.turn_id == result.turn_id == busy.turn_id
    assert (result.output, result.iterations) == ("echo: shorter", 2)
    assert texts(model.requests[-1]) == ["first", "half whole", "shorter"]


async def test_a_steer_never_parts_a_call_from_its_result(api, model):
    model.script(Say(calls=[Use("add")]))
    waiting = await api.run(config={"client_tools": [tool("add")]})
    await api.SendMessage(session_id=waiting.session_id, message="also", on_busy=v1.ON_BUSY_STEER)
    await api.answer(waiting.session_id, waiting.pending_tool_calls[0], "2")
    await api.wait(waiting.session_id)
    assert texts(model.requests[-1]) == ["hi", "", "2", "also"]


async def test_a_steer_that_the_turn_can_no_longer_hear_starts_a_new_one(api, model, gate):
    model.script(Say("last", gate))
    first = await api.Start(task="hi", config={"max_iterations": 1})
    sent = await api.SendMessage(session_id=first.session_id, message="b", on_busy=v1.ON_BUSY_STEER)
    gate.open()
    assert sent.turn_id != first.turn_id
    assert (await api.wait(first.session_id)).output == "echo: b"


async def test_an_interrupting_message_ends_the_turn_and_keeps_its_text(api, model, busy, gate):
    result = await api.run("second", session_id=busy.session_id, on_busy=v1.ON_BUSY_INTERRUPT)
    await gate.abandoned()
    ended = await api.wait(busy.session_id, turn_id=busy.turn_id)
    assert (ended.state, ended.output) == (v1.AGENT_STATE_INTERRUPTED, "half")
    assert result.output == "echo: second"
    assert texts(model.requests[-1]) == ["first", "half", "second"]


async def test_every_policy_admits_a_message_to_a_session_that_is_free(api):
    for name, on_busy in v1.OnBusy.items():
        assert (await api.run(name, session_key="k", on_busy=on_busy)).output == f"echo: {name}"


async def test_of_rejecting_messages_sent_together_only_one_is_admitted(api):
    sent = [
        api.Start(task="hi", session_key="k", config=STEPPED, on_busy=v1.ON_BUSY_REJECT)
        for _ in range(6)
    ]
    await asyncio.gather(*sent, return_exceptions=True)
    assert sorted([(await call.code()).name for call in sent]) == [*["ABORTED"] * 5, "OK"]


async def test_a_refused_message_leaves_no_trace(api, busy):
    before = await api.log(busy.session_id)
    steer, interrupt = {"on_busy": v1.ON_BUSY_STEER}, {"on_busy": v1.ON_BUSY_INTERRUPT}
    for fields, *refusal in [
        ({"on_busy": v1.ON_BUSY_REJECT}, "ABORTED", "SESSION_BUSY"),
        (steer | {"config": STEPPED}, "FAILED_PRECONDITION", "STEER_MISMATCH", "config"),
        (steer | {"context_json": "{}"}, "FAILED_PRECONDITION", "STEER_MISMATCH", "context_json"),
        (interrupt | {"config": {"model": "nobody:x"}}, "INVALID_ARGUMENT", "UNKNOWN_MODEL"),
        (interrupt | {"task": " "}, "INVALID_ARGUMENT", "INVALID_FIELD", "task"),
        ({"on_busy": 99}, "INVALID_ARGUMENT", "INVALID_FIELD", "on_busy"),
    ]:
        with refused(*refusal):
            await api.Start(**{"task": "no", "session_id": busy.session_id} | fields)
    assert await api.log(busy.session_id) == before


async def test_a_full_queue_refuses_messages_until_there_is_room(api, busy, monkeypatch):
    monkeypatch.setattr(limits, "WAITING_MESSAGES", 2)
    send = {"session_id": busy.session_id, "message": "more"}
    queued = [await api.SendMessage(**send) for _ in range(2)]
    before = await api.log(busy.session_id)
    for on_busy in (v1.ON_BUSY_QUEUE, v1.ON_BUSY_STEER, v1.ON_BUSY_INTERRUPT):
        with refused("RESOURCE_EXHAUSTED", "QUEUE_FULL"):
            await api.SendMessage(**send, on_busy=on_busy, request_id="r")
    assert await api.log(busy.session_id) == before
    await api.Interrupt(session_id=busy.session_id, turn_id=queued[0].turn_id)
    await api.SendMessage(**send, request_id="r")
    assert len(of_kind(await api.log(busy.session_id), "user_message")) == 4


async def test_turns_queued_for_capacity_all_run_and_never_too_many_at_once(serve, model, gate):
    server = await serve(max_running_sessions=2)
    api, running = server.api, []

    def respond(received):
        running.append(len(server.parts.leases.held))
        return Say(gate, received.last_user_text)

    model.respond = respond
    started = await asyncio.gather(*(api.Start(task=f"t{n}") for n in range(12)))
    await model.received(2)
    assert len((await api.ListSessions(states=[v1.AGENT_STATE_QUEUED])).sessions) == 10
    gate.open()
    outputs = [(await api.wait(each.session_id)).output for each in started]
    assert outputs == [f"t{n}" for n in range(12)]
    assert (len(running), max(running)) == (12, 2)
