"""A holder learns of another replica's command at an awkward moment."""

import asyncio

import pytest

from tests.support.calls import of_kind, read_all, read_until, refused
from tests.support.probes import health_becomes, mid_reply
from tests.support.scripted import Drop, Gate
from turnkeep import v1
from turnkeep_server.engine.cluster import notices


@pytest.fixture
def no_polling(monkeypatch):
    """With `cut_listen`, a holder then learns of others' writes only when it tries its own."""

    async def never(_self):
        pass

    monkeypatch.setattr(notices.Notices, "poll", never)


async def test_a_retry_that_finds_its_turn_interrupted_calls_no_model(
    no_polling, pair, proxy, model
):
    here, there = pair
    proxy.cut_listen()
    session_id, gate = await mid_reply(here, model, rest=[Drop()])
    await there.api.SendMessage(session_id=session_id, message="b", on_busy=v1.ON_BUSY_INTERRUPT)
    gate.open()
    assert (await there.api.wait(session_id)).output == "echo: b"
    assert [request.last_user_text for request in model.requests] == ["hi", "b"]


async def test_a_holder_acts_on_what_it_read_for_a_refused_call(no_polling, pair, proxy, model):
    here, there = pair
    proxy.cut_listen()
    session_id, _ = await mid_reply(here, model)
    await there.api.SendMessage(session_id=session_id, message="b", on_busy=v1.ON_BUSY_INTERRUPT)
    with refused("NOT_FOUND", "TOOL_CALL_NOT_FOUND"):
        await here.api.answer(session_id, v1.ToolCall(id="unknown"))
    await there.api.wait(session_id)
    replies = of_kind(await there.api.log(session_id), "assistant_message")
    assert [reply.text for reply in replies] == ["first", "echo: b"]


async def test_no_delta_goes_beyond_a_partial_reply_whose_commit_reply_was_lost(
    no_polling, pair, proxy, model
):
    here, _ = pair
    session_id, gate = await mid_reply(here, model, rest=[" more", Gate()])
    stream = here.api.Watch(session_id=session_id)
    await read_until(stream, "delta")
    proxy.lose_commit_reply()
    with refused("UNAVAILABLE", "STORE_UNAVAILABLE"):
        await here.api.Interrupt(session_id=session_id)
    proxy.cut()
    gate.open()
    await health_becomes(here, serving=False)
    proxy.heal()
    await here.api.Status(session_id=session_id)
    events = await read_all(stream)
    assert [reply.text for reply in of_kind(events, "assistant_message")] == ["first"]
    assert of_kind(events, "delta") == []


async def test_an_idle_replica_is_not_ready_before_it_closes_its_port(serve):
    server = await serve(drain=5)
    stopping = asyncio.create_task(server.stop())
    await health_becomes(server, serving=False)
    with refused("UNAVAILABLE", "SERVER_DRAINING"):
        await server.api.Start(task="too late")
    await stopping
