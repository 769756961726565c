"""Whether the model later reads the message of a turn that ended before its first call."""

from tests.support.probes import waits_for
from tests.support.scripted import Gate, Say
from turnkeep import v1

ONE_AT_A_TIME = "[providers.openai]\nmax_concurrent = 1"


async def heard_next(api, model, session_id):
    await api.run("next", session_id=session_id, config={})
    return [message.text for message in model.requests[-1].messages]


async def test_an_interrupt_before_the_first_call_withdraws_the_message_and_its_steers(api, model):
    session_id = (await api.run("delete it all", config={"step_mode": True})).session_id
    await api.SendMessage(session_id=session_id, message="now", on_busy=v1.ON_BUSY_STEER)
    await api.Interrupt(session_id=session_id)
    fork = (await api.ForkSession(session_id=session_id)).session
    assert await heard_next(api, model, session_id) == ["next"]
    assert await heard_next(api, model, fork.session_id) == ["next"]


async def test_a_call_that_still_waits_for_its_provider_has_not_been_made(serve, model):
    server = await serve(ONE_AT_A_TIME)
    model.script(Say(gate := Gate(), "done"))
    other = await server.api.Start(task="hold the place")
    await gate.reached()
    session_id = (await server.api.Start(task="delete it all")).session_id
    await waits_for(server.api, session_id, "provider_capacity")
    await server.api.Interrupt(session_id=session_id)
    gate.open()
    await server.api.wait(other.session_id)
    await server.stop()
    assert await heard_next((await serve()).api, model, session_id) == ["next"]


async def test_a_message_that_the_model_has_had_stays(api, model):
    model.script(Say(gate := Gate()))
    session_id = (await api.Start(task="first")).session_id
    await gate.reached()
    await api.Interrupt(session_id=session_id)
    assert await heard_next(api, model, session_id) == ["first", "next"]


async def test_a_displaced_turn_keeps_its_message(api, model):
    session_id = (await api.run("first", config={"step_mode": True})).session_id
    await api.run("second", session_id=session_id, config={}, on_busy=v1.ON_BUSY_INTERRUPT)
    assert [message.text for message in model.requests[-1].messages] == ["first", "second"]


async def test_it_keeps_it_even_if_it_had_not_started(serve, model):
    api = (await serve(max_running_sessions=1)).api
    model.script(Say(gate := Gate(), "done"))
    await api.Start(task="hold the place")
    await gate.reached()
    session_id = (await api.Start(task="first")).session_id
    await api.Start(task="second", session_id=session_id, on_busy=v1.ON_BUSY_INTERRUPT)
    gate.open()
    await api.wait(session_id)
    assert [message.text for message in model.requests[-1].messages] == ["first", "second"]
