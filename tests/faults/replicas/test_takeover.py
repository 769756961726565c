"""The replica that runs a turn dies, freezes or is cut off."""

import asyncio
import signal

import pytest

from tests.support.calls import kinds, of_kind, read_all, read_until
from tests.support.probes import callers, health_becomes, mid_reply, name_of
from tests.support.scripted import Drop, Fail, Gate, Say
from turnkeep import v1

OTHER = {"OPENAI_API_KEY": "other"}


@pytest.fixture
async def process(spawn):
    return await spawn(flags=["--lease-seconds", "1"], environ={"OPENAI_API_KEY": "holder"})


def replies(events):
    return [reply.text for reply in of_kind(events, "assistant_message")]


async def test_another_replica_takes_over_after_kill_9(process, serve, model):
    other = await serve(environ=OTHER)
    session_id, _ = await mid_reply(process, model, Say("whole"))
    stream = other.api.Watch(session_id=session_id)
    shown = (await read_until(stream, "delta"))[-1].delta
    await process.kill()
    events = await read_all(stream)
    assert [each.message_id for each in of_kind(events, "draft_discarded")] == [shown.message_id]
    assert [delta.text for delta in of_kind(events, "delta")] == replies(events) == ["whole"]
    assert events[-1].turn_finished.result.state == v1.AGENT_STATE_COMPLETED
    assert callers(model) == ["holder", "other"]


async def test_a_thawed_replica_writes_nothing_and_calls_no_model(process, serve, model):
    other = await serve(environ=OTHER)
    # On thawing it finds a whole reply for one turn, and for the other a failure to retry.
    answered, old_reply = await mid_reply(process, model)

    async def fails_later(_):
        await old_failure.hold()
        return Fail(503)

    old_failure, new_replies, model.respond = Gate(), Gate(), fails_later
    retried = (await process.api.Start(task="hi")).session_id
    await old_failure.reached()
    model.respond = lambda _: Say("new", new_replies, " reply")
    process.process.send_signal(signal.SIGSTOP)
    await model.received(4)
    old_reply.open()
    old_failure.open()
    process.process.send_signal(signal.SIGCONT)

    streams = [process.api.Watch(session_id=each) for each in (answered, retried)]
    for stream in streams:
        await read_until(stream, lambda event: event.delta.text == "new")
    new_replies.open()
    for stream in streams:
        assert replies(await read_all(stream)) == ["new reply"]
    assert replies(await other.api.log(answered)) == ["new reply"]
    assert callers(model) == ["holder", "holder", "other", "other"]


async def test_an_interrupt_does_not_wait_for_a_frozen_holder(spawn, serve, model):
    frozen, other = await spawn(flags=["--lease-seconds", "600"]), await serve()
    session_id, gate = await mid_reply(frozen, model)
    frozen.process.send_signal(signal.SIGSTOP)
    assert (await other.api.Interrupt(session_id=session_id)).interrupted
    log = await other.api.log(session_id)
    assert kinds(log)[-3:] == ["draft_discarded", "iteration_finished", "turn_finished"]
    frozen.process.send_signal(signal.SIGCONT)
    await gate.abandoned()
    assert await frozen.api.log(session_id) == log


@pytest.mark.parametrize("fault", ["cut", "stall"])
@pytest.mark.parametrize("old_rest", [[" rest"], [Drop()]], ids=["answer", "retry"])
async def test_a_replica_that_is_cut_off_loses_its_turn(
    holder, proxy, serve, model, fault, old_rest
):
    other = await serve(environ=OTHER)
    session_id, old = await mid_reply(holder, model, Say("new", new := Gate()), rest=old_rest)
    getattr(proxy, fault)()
    old.open()  # With a stall, its commit is on the wire, and arrives after the takeover.
    await new.reached()
    await health_becomes(holder, serving=False)
    proxy.heal()
    await health_becomes(holder, serving=True)
    stream = holder.api.Watch(session_id=session_id)
    await read_until(stream, lambda event: event.delta.text == "new")
    assert (await holder.api.status(session_id)).replica == name_of(other)
    new.open()
    await read_all(stream)
    assert replies(await other.api.log(session_id)) == ["new"]
    assert callers(model) == ["holder", "other"]


async def test_a_slow_reply_keeps_its_lease(holder, serve, model):
    other = await serve(environ=OTHER)
    session_id, gate = await mid_reply(holder, model)
    await asyncio.sleep(3)  # Three leases.
    gate.open()
    assert (await other.api.wait(session_id)).output == "first rest"
    assert callers(model) == ["holder"]
