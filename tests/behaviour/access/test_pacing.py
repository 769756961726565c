import asyncio
from types import SimpleNamespace

import pytest
from google.rpc.error_details_pb2 import RetryInfo

from tests.support.calls import details, refused, tool
from tests.support.probes import eventually
from tests.support.scripted import Say, Use
from tests.support.tenants import tenant
from turnkeep_server.api.access import pacing
from turnkeep_server.base.errors import Refusal


@pytest.fixture
def clock(monkeypatch):
    """Stands still for the rate limit alone, until the test moves it."""
    clock = SimpleNamespace(now=5000.0, monotonic=lambda: clock.now)
    monkeypatch.setattr(pacing, "time", clock)
    return clock


async def test_an_owner_over_its_rate_is_told_when_to_retry(guarded, clock):
    server = await guarded("[limits]\nrequests_per_second = 3")
    acme = tenant(server, "acme")
    for _ in range(3):
        await acme.ListAgents()
    with refused("RESOURCE_EXHAUSTED", "RATE_LIMIT") as caught:
        await tenant(server, "acme", "read").ListSessions()
    wait = details(caught.value, RetryInfo).retry_delay.ToMilliseconds()
    assert wait == 334
    await tenant(server, "bolt").ListAgents()
    clock.now += wait / 1000
    await acme.ListAgents()
    with refused("RESOURCE_EXHAUSTED", "RATE_LIMIT"):
        await acme.ListAgents()


async def test_the_rate_holds_with_auth_off_too(serve, clock):
    api = (await serve("[limits]\nrequests_per_second = 0.5")).api
    await api.ListAgents()
    with refused("RESOURCE_EXHAUSTED", "RATE_LIMIT"):
        await api.ListAgents()


async def test_an_owners_flood_does_not_stop_its_heartbeats_or_interrupts(guarded, model, clock):
    acme = tenant(await guarded("[limits]\nrequests_per_second = 2"), "acme")
    model.script(Say(calls=[Use("job")]))
    started = await acme.Start(task="hi", config={"client_tools": [tool("job", queue="q")]})
    taken = await acme.PollToolCall(queue="q")
    with refused("RESOURCE_EXHAUSTED", "RATE_LIMIT"):
        await acme.Start(task="hi")
    for _ in range(5):
        assert not (await acme.HeartbeatToolCall(token=taken.token)).cancelled
    assert (await acme.Interrupt(session_id=started.session_id)).interrupted


def test_an_urgent_rpc_has_a_limit_of_its_own(clock):
    paced = pacing.Pacing()
    for _ in range(1000):
        paced.count_call("acme", 1, "Interrupt")
    with pytest.raises(Refusal):
        paced.count_call("acme", 1, "Interrupt")
    paced.count_call("acme", 1, "HeartbeatToolCall")


def test_memory_does_not_grow_with_the_number_of_owners(clock, monkeypatch):
    monkeypatch.setattr(pacing, "RATES_KEPT", 10)
    paced = pacing.Pacing()
    for owner in map(str, range(50)):
        with paced.stream(owner, "streams", 1):
            paced.count_call(owner, 1)
    assert (len(paced._paid_at), len(paced._open)) == (10, 0)
    clock.now += 2
    paced.count_call("acme", 1)
    assert len(paced._paid_at) == 1


async def test_streams_past_the_limit_are_refused_until_one_ends(guarded, model):
    server = await guarded("[owners.acme]\nlimits = { max_open_streams = 1 }")
    acme = tenant(server, "acme")
    model.script(Say(calls=[Use("job")]))
    stream = acme.RunStream(task="hi", config={"client_tools": [tool("job", queue="q")]})
    session_id = (await stream.read()).event.session_id
    for call in (acme.Watch(session_id=session_id).read(), acme.wait(session_id), acme.run()):
        with refused("RESOURCE_EXHAUSTED", "STREAM_LIMIT") as caught:
            await call
        assert details(caught.value, RetryInfo)
    assert len((await acme.ListSessions()).sessions) == 1
    assert (await acme.PollToolCall(queue="q")).session_id == session_id
    await tenant(server, "bolt").run()
    stream.cancel()

    async def runs():
        (outcome,) = await asyncio.gather(acme.run(), return_exceptions=True)
        return not isinstance(outcome, Exception)

    await eventually(runs)
