"""Prices, and `usd_per_day`."""

import time

from google.rpc.error_details_pb2 import RetryInfo

from tests.access.tenants import tenant
from tests.access.test_turn_limits import waits_for
from tests.support.calls import details, of_kind, refused, tool
from tests.support.scripted import Gate, Say, Use
from turnkeep import v1
from turnkeep_server.core.limits import SECOND
from turnkeep_server.models.wire.names import wire_name
from turnkeep_server.sessions.quotas import spend_tally

PRICES = """
[providers.openai]
prices = { scripted = { input = 2.0, output = 10.0, cached_input = 0.5 } }
[agents.helper]
"""
A_DOLLAR = (500_000, 0, 0, 0)
LIMITED = PRICES + "[limits]\nusd_per_day = 1.5"


async def test_cost_follows_the_prices_up_to_the_session(serve, either_store, model):
    api = (await serve(PRICES, store=either_store)).api
    model.script(
        Say(calls=[Use(wire_name("agent:helper"), {"task": "go"})], usage=(1000, 100, 400, 30)),
        Say("done", usage=(10, 1, 0, 0)),
        Say("ok", usage=(20, 2, 0, 0)),
    )
    model.respond = lambda _: Say("ok", usage=(5, 0, 0, 0))
    result = await api.run(config={"tools": ["agent:helper"]})
    first = of_kind(await api.log(result.session_id), "assistant_message")[0]
    assert first.usage.cost_micros == 600 * 2 + 400 * 0.5 + 100 * 10
    assert result.usage.cost_micros == 2400 + 30 + 60
    await api.run(session_id=result.session_id)
    assert (await api.status(result.session_id)).usage.cost_micros == 2490 + 10
    assert not (await api.run(config={"model": "openai:other"})).usage.HasField("cost_micros")


async def test_spend_stops_the_next_model_call_and_the_next_message(deploy, model):
    servers = await deploy(LIMITED)
    first, second = (tenant(each, "acme") for each in servers)
    model.script(Say(calls=[Use("add")], usage=A_DOLLAR), Say("ok", usage=A_DOLLAR))
    waiting = await first.run(config={"client_tools": [tool()]})
    spent = await second.run(request_id="r")
    assert (await first.run(request_id="r")).turn_id == spent.turn_id
    await second.ReleaseSession(session_id=spent.session_id)  # That gives no money back.

    with refused("RESOURCE_EXHAUSTED", "SPEND_LIMIT") as caught:
        await first.run()
    retry_at = time.time() + details(caught.value, RetryInfo).retry_delay.ToSeconds()
    assert (retry_at + 60) % 86_400 < 120
    await first.answer(waiting.session_id, waiting.pending_tool_calls[0])
    result = await second.wait(waiting.session_id)
    assert (result.state, result.error.reason) == (
        v1.AGENT_STATE_FAILED,
        v1.ERROR_REASON_SPEND_LIMIT,
    )
    assert len(model.requests) == 2
    assert (await tenant(servers[0], "bolt").run()).state == v1.AGENT_STATE_COMPLETED


async def test_a_subagents_spend_and_a_forks_count_once(guarded, model):
    server = await guarded(PRICES + '[auth]\nallow = ["agent:helper"]')
    acme = tenant(server, "acme")
    model.script(Say(calls=[Use(wire_name("agent:helper"), {"task": "go"})], usage=A_DOLLAR))
    model.respond = lambda _: Say("ok", usage=A_DOLLAR)
    result = await acme.run(config={"agent_id": "helper", "tools": ["agent:helper"]})
    await acme.ForkSession(session_id=result.session_id)
    store = server.manager.engine.store
    assert await store.tally(spend_tally(store.now()), "acme") == 3_000_000


async def test_spend_outlasts_a_restart_but_not_the_day(guarded, model, monkeypatch):
    model.script(Say("ok", usage=(10**6, 0, 0, 0)))
    await tenant(server := await guarded(LIMITED), "acme").run()
    await server.stop()
    acme = tenant(server := await guarded(LIMITED), "acme")
    with refused("RESOURCE_EXHAUSTED", "SPEND_LIMIT"):
        await acme.run()
    store = server.manager.engine.store
    monkeypatch.setattr(store, "now", lambda now=store.now: now() + 86_400 * SECOND)
    assert (await acme.run()).state == v1.AGENT_STATE_COMPLETED


async def test_calls_that_wait_for_a_provider_are_held_to_the_limit(guarded, model):
    acme = tenant(await guarded(LIMITED.replace("prices", "max_concurrent = 1\nprices")), "acme")
    gates = Gate(), Gate()
    model.script(*(Say(gate, "ok", usage=(10**6, 0, 0, 0)) for gate in gates))
    ids = [(await acme.Start(task="hi")).session_id for _ in range(6)]
    await waits_for(acme, ids[-1], "provider_capacity")
    for gate, session_id in zip(gates, ids, strict=False):
        gate.open()
        await acme.wait(session_id)
    reasons = [(await acme.wait(each)).error.reason for each in ids]
    assert reasons[2:] == [v1.ERROR_REASON_SPEND_LIMIT] * 4
