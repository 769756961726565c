"""Calls that end early: what becomes of the turn, and that the server keeps nothing of them."""

import asyncio
import contextlib

import grpc
import pytest

from tests.support.calls import Api, read_all, read_until, refused, tool
from tests.support.relay import Relay
from tests.support.scripted import Gate, Say, Use
from turnkeep import v1


async def cancel(server, **fields):
    stream = server.api.RunStream(**fields)
    await read_until(stream, "delta")
    stream.cancel()


async def miss_the_deadline(server, **fields):
    with pytest.raises(grpc.aio.AioRpcError, match="DEADLINE_EXCEEDED"):
        await read_all(server.api.RunStream(timeout=1, **fields))


async def lose_the_connection(server, **fields):
    async with Relay(f"{server.address}/", int(server.address.rpartition(":")[2])) as relay:
        api = Api(relay.url.removesuffix("/"))
        stream = api.RunStream(**fields)
        await read_until(stream, "delta")
        relay.cut()
        with pytest.raises(grpc.aio.AioRpcError, match="UNAVAILABLE"):
            await read_all(stream)
        await api.channel.close()


async def until(holds):
    """For the server's own state, of which no event tells."""
    async with asyncio.timeout(30):
        while not holds():  # noqa: ASYNC110
            await asyncio.sleep(0.01)


async def session_id_of(api, key):
    return (await api.Status(session_key=key)).session.session_id


@pytest.mark.parametrize("leave", [cancel, miss_the_deadline, lose_the_connection])
async def test_abort_on_cancel_interrupts_the_turn(server, model, leave):
    model.script(Say("so far", gate := Gate()))
    await leave(server, task="hi", session_key="k", abort_on_cancel=True)
    result = await server.api.wait(await session_id_of(server.api, "k"))
    assert (result.state, result.output) == (v1.AGENT_STATE_INTERRUPTED, "so far")
    assert "abort_on_cancel" in result.interrupt_reason
    await gate.abandoned()


@pytest.mark.parametrize("leave", [cancel, lose_the_connection])
async def test_otherwise_the_turn_goes_on(server, model, leave):
    model.script(Say("so far", gate := Gate(), ", and on"))
    await leave(server, task="hi", session_key="k")
    session_id = await session_id_of(server.api, "k")
    await until(lambda: not server.parts.trees.in_use[session_id].delta_readers)
    gate.open()
    assert (await server.api.wait(session_id)).output == "so far, and on"


async def test_cancelling_run_leaves_the_turn_running(api, model):
    model.script(Say(gate := Gate(), "done"))
    call = api.Run(task="hi", session_key="k")
    await gate.reached()
    call.cancel()
    session_id = await session_id_of(api, "k")
    gate.open()
    assert (await api.wait(session_id)).output == "done"


async def test_abort_on_cancel_ends_only_its_own_turn(api, model):
    model.script(Say(calls=[Use("add")]))
    active = await api.run(config={"client_tools": [tool()]})
    stream = api.RunStream(task="queued", session_id=active.session_id, abort_on_cancel=True)
    await read_until(stream, "user_message")
    stream.cancel()
    assert (await api.wait(active.session_id)).state == v1.AGENT_STATE_INTERRUPTED
    assert (await api.status(active.session_id)).state == v1.AGENT_STATE_WAITING_TOOL


async def test_a_cancel_that_comes_during_admission_still_aborts(server, model, monkeypatch):
    store, storing, cancelled = server.parts.store, Gate(), asyncio.Event()
    commit, spawn = store.commit, server.parts.background.spawn

    async def slow_commit(change):
        await storing.hold()
        await commit(change)

    def note_the_cancel(coroutine):
        cancelled.set()
        return spawn(coroutine)

    monkeypatch.setattr(store, "commit", slow_commit)
    model.respond = lambda _: Say(Gate())
    stream = server.api.RunStream(task="hi", session_key="k", abort_on_cancel=True)
    await storing.reached()
    monkeypatch.setattr(server.parts.background, "spawn", note_the_cancel)
    stream.cancel()
    await cancelled.wait()
    storing.open()
    await until(lambda: not server.parts.trees.in_use)
    assert (await server.api.Status(session_key="k")).session.state == v1.AGENT_STATE_INTERRUPTED


async def test_a_shutdown_cuts_streams_with_an_error_and_aborts_nothing(serve, model):
    model.script(Say("lost", Gate()), Say("whole"))
    server = await serve()
    stream = server.api.RunStream(task="hi", abort_on_cancel=True)
    session_id = (await read_until(stream, "delta"))[-1].session_id
    watch = server.api.Watch(session_id=session_id)
    await read_until(watch, "delta")
    await server.stop()
    for cut in (stream, watch):
        with refused("UNAVAILABLE", "SERVER_DRAINING"):
            await read_all(cut)
    assert (await (await serve()).api.wait(session_id)).output == "whole"


async def test_cancelled_calls_leave_no_pin_task_or_waiter(server, model):
    api, parts = server.api, server.parts
    model.script(Say("x" * 300_000, calls=[Use("add")]))
    waiting = await api.run(config={"client_tools": [tool()]})
    named = {"session_id": waiting.session_id}
    live = parts.trees.pin(waiting.session_id)
    tasks = len(asyncio.all_tasks())

    async def begin_and_cancel(number):
        calls = [
            watch := api.Watch(**named),
            api.Wait(**named, after_sequence=waiting.last_sequence),
            api.ReadBlob(**named, blob_id=waiting.output_blob_id),
            api.RunStream(**named, task="queued", abort_on_cancel=True),
        ]
        for _ in range(number % (waiting.last_sequence + 1)):
            await watch.read()
        for call in calls:
            call.cancel()

    for _ in range(5):
        await asyncio.gather(*map(begin_and_cancel, range(60)))
    await api.status(waiting.session_id)
    with contextlib.suppress(TimeoutError):
        await until(lambda: live.pins == 1 and len(asyncio.all_tasks()) <= tasks)
    assert (live.pins, live.delta_readers, live._waiters) == (1, 0, {})
    assert len(asyncio.all_tasks()) <= tasks
    assert live.tree.root.queued == ()
    parts.trees.unpin(live)
    assert parts.trees.in_use == {}


async def test_more_interrupts_than_a_pool_has_connections_close_every_one(api, model):
    gates = [Gate() for _ in range(120)]
    model.script(*[Say("so far", gate) for gate in gates])
    started = await asyncio.gather(*[api.Start(task="hi") for _ in gates])
    await asyncio.gather(*[gate.reached() for gate in gates])
    await asyncio.gather(*[api.Interrupt(session_id=each.session_id) for each in started])
    await asyncio.gather(*[gate.abandoned() for gate in gates])
    assert (await api.run()).output == "echo: hi"
