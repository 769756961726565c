"""The database goes away, or its answer does."""

import asyncio

import pytest

from tests.support.calls import kinds, read_all, read_until, refused
from tests.support.probes import callers, health_becomes, mid_reply
from tests.support.scripted import Gate, Say


@pytest.fixture
def database(postgres):
    yield postgres
    postgres.start()


@pytest.mark.parametrize("fault", ["stop", "crash"])
async def test_turns_outlast_an_outage_on_the_replica_that_had_them(serve, database, model, fault):
    here, there = await serve(lease_seconds=2), await serve(lease_seconds=2)
    ends_during, during = await mid_reply(here, model)
    ends_after, after = await mid_reply(here, model)
    await there.api.SendMessage(session_id=ends_during, message="queued")
    stream = there.api.Watch(session_id=ends_during)
    await read_until(stream, "delta")

    await asyncio.to_thread(getattr(database, fault))
    during.open()
    for server in (here, there):
        await health_becomes(server, serving=False)
        await health_becomes(server, serving=True, service="liveness")
        with refused("UNAVAILABLE", "STORE_UNAVAILABLE"):
            await server.api.Start(task="refused")
        with refused("UNAVAILABLE", "STORE_UNAVAILABLE"):
            await server.api.Status(session_id=ends_after)
    await asyncio.sleep(2)  # The leases run out.
    await asyncio.to_thread(database.start)

    for server in (here, there):
        await health_becomes(server, serving=True)
    assert (await read_all(stream))[-1].turn_finished.result.output == "echo: queued"
    after.open()
    assert (await there.api.wait(ends_after)).output == "first rest"
    assert len(model.requests) == 3
    assert len((await here.api.ListSessions()).sessions) == 2


async def test_a_restart_during_recovery_loses_no_turn(holder, proxy, serve, database, model):
    other = await serve(lease_seconds=1)
    session_id, _ = await mid_reply(holder, model, Say("second", recovering := Gate()))
    model.respond = lambda _: Say("second")
    proxy.cut()
    await recovering.reached()
    await asyncio.to_thread(database.stop)
    recovering.open()
    await health_becomes(other, serving=False)
    await asyncio.to_thread(database.start)
    await health_becomes(other, serving=True)
    assert (await other.api.wait(session_id)).output == "second"
    assert kinds(await other.api.log(session_id)).count("turn_finished") == 1


async def test_an_admission_whose_reply_is_lost_makes_one_turn(holder, proxy, model):
    lost = proxy.lose_commit_reply()
    assert (await holder.api.run(request_id="once")).output == "echo: hi"
    assert lost.is_set()
    assert len((await holder.api.ListSessions()).sessions) == len(model.requests) == 1


async def test_a_turn_runs_even_if_its_caller_was_told_unavailable(holder, proxy):
    proxy.lose_commit_reply()
    with refused("UNAVAILABLE", "STORE_UNAVAILABLE"):
        await holder.api.Start(task="hi", session_key="key")
    session = (await holder.api.Status(session_key="key")).session
    assert (await holder.api.wait(session.session_id)).output == "echo: hi"


async def test_an_answer_whose_reply_is_lost_is_stored_once(holder, proxy, model):
    session_id, gate = await mid_reply(holder, model)
    await holder.api.SendMessage(session_id=session_id, message="next")
    lost = proxy.lose_commit_reply()
    gate.open()
    assert (await holder.api.wait(session_id)).output == "echo: next"
    assert lost.is_set()
    stored = kinds(await holder.api.log(session_id))
    assert stored.count("assistant_message") == stored.count("turn_finished") == 2
    assert callers(model) == ["holder", "holder"]
