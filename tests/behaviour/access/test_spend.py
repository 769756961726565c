"""Prices, and `usd_per_day`."""

import asyncio
import time

import pytest
from google.rpc.error_details_pb2 import RetryInfo

from tests.support.calls import details, of_kind, refused, tool
from tests.support.fake_backend import ENVIRON as CLI_ENVIRON
from tests.support.fake_backend import section
from tests.support.probes import waits_for
from tests.support.scripted import Drop, Fail, Gate, Say, Use
from tests.support.tenants import tenant
from turnkeep import v1
from turnkeep_server.base.limits import DAY, SECOND
from turnkeep_server.core.rules.spend import held_tally, spent_tally
from turnkeep_server.models.wire.names import wire_name

PRICES = """
[providers.openai]
prices = { scripted = { input = 2.0, output = 10.0, cached_input = 0.5 } }
[agents.helper]
"""
SMALL = {"max_output_tokens": 1000}  # A cent, at these prices.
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
    store = server.parts.store
    assert await store.tally(spent_tally(store.now() // DAY), "acme") == 3_000_000


async def test_spend_outlasts_a_restart_but_not_the_day(guarded, model, monkeypatch):
    model.script(Say("ok", usage=(10**6, 0, 0, 0)))
    await tenant(server := await guarded(LIMITED), "acme").run()
    await server.stop()
    acme = tenant(server := await guarded(LIMITED), "acme")
    with refused("RESOURCE_EXHAUSTED", "SPEND_LIMIT"):
        await acme.run()
    store = server.parts.store
    monkeypatch.setattr(store, "now", lambda now=store.now: now() + 86_400 * SECOND)
    assert (await acme.run()).state == v1.AGENT_STATE_COMPLETED


async def test_calls_that_wait_for_a_provider_are_held_to_the_limit(guarded, model):
    acme = tenant(await guarded(LIMITED.replace("prices", "max_concurrent = 1\nprices")), "acme")
    gates = Gate(), Gate()
    model.script(*(Say(gate, "ok", usage=(10**6, 0, 0, 0)) for gate in gates))
    ids = [(await acme.Start(task="hi", config=SMALL)).session_id for _ in range(6)]
    await waits_for(acme, ids[-1], "provider_capacity")
    for gate, session_id in zip(gates, ids, strict=False):
        gate.open()
        await acme.wait(session_id)
    reasons = [(await acme.wait(each)).error.reason for each in ids]
    assert reasons[2:] == [v1.ERROR_REASON_SPEND_LIMIT] * 4


async def books(server, owner="default"):
    """What the owner has spent today, and what is held for calls in flight, in whole cents."""
    store = server.parts.store
    tallies = (name(store.now() // DAY) for name in (spent_tally, held_tally))
    return [await store.tally(name, owner) // 10_000 for name in tallies]


@pytest.mark.parametrize(
    "config",
    [{"model": "openai:other"}, {"fallback_models": ["openai:other"]}, {"tools": ["agent:free"]}],
)
async def test_a_model_with_no_price_is_refused_under_a_limit(serve, model, config):
    api = (await serve(LIMITED + '\n[agents.free]\nmodel = "openai:other"')).api
    with refused("FAILED_PRECONDITION", "PRICE_UNKNOWN") as caught:
        await api.run(config=config)
    assert "'openai:other' has no price" in caught.value.details()
    assert model.requests == []


async def test_a_crowd_of_turns_passes_the_limit_by_one_call_at_most(serve, either_store, model):
    server = await serve(LIMITED, store=either_store)
    model.respond = lambda _: Say("ok", usage=(0, 30_000, 0, 0))
    started = [(await server.api.CreateSession()).session.session_id for _ in range(40)]
    runs = (server.api.run(session_id=each) for each in started)
    await asyncio.gather(*runs, return_exceptions=True)
    assert (len(model.requests), await books(server)) == (5, [150, 0])


async def test_calls_wait_for_money_that_is_only_held(serve, model):
    server = await serve(PRICES + "[limits]\nusd_per_day = 0.1")
    model.script(Say(gate := Gate(), "ok"))
    await server.api.Start(task="first")
    await gate.reached()
    second = (await server.api.Start(task="second")).session_id
    await waits_for(server.api, second, "spend_limit")
    gate.open()
    assert (await server.api.wait(second)).state == v1.AGENT_STATE_COMPLETED


@pytest.mark.parametrize(
    ("replies", "cents"),
    [
        ([Say("ok", usage=(0, 0, 0, 0))], 1),
        ([Say("cut", Drop()), Say("cut", Drop()), Say("ok")], 2),
        ([Say("cut", Drop())] * 5, 5),
        ([Fail(500), Fail(400)], 0),
    ],
    ids=["no usage", "cut and retried", "cut every time", "never answered"],
)
async def test_the_estimate_counts_where_no_usage_comes(serve, model, replies, cents):
    server = await serve(LIMITED.replace("prices", 'first_backoff = "1ms"\nprices'))
    model.script(*replies)
    await server.api.run(config=SMALL)
    assert await books(server) == [cents, 0]


@pytest.mark.parametrize("end", ["interrupt", "restart"])
async def test_the_estimate_counts_for_a_call_that_is_cut_off(serve, model, end):
    server = await serve(LIMITED)
    model.script(Say("half", gate := Gate()))
    session_id = (await server.api.Start(task="hi", config=SMALL)).session_id
    await gate.reached()
    assert await books(server) == [0, 1]
    if end == "interrupt":
        await server.api.Interrupt(session_id=session_id)
    else:
        await server.stop()
        server = await serve(LIMITED)
    await server.api.wait(session_id)
    assert await books(server) == [1, 0]


async def test_the_embedded_model_is_free(serve):
    toml = '[limits]\nusd_per_day = 0\n[local.models]\ntiny = "./none"'
    api = (await serve(toml)).api
    started = await api.run(config={"model": "local:tiny", "step_mode": True})
    assert started.state == v1.AGENT_STATE_PAUSED


@pytest.mark.parametrize(
    ("config", "question", "cents"),
    [
        ({"backend": "fake"}, "ending.update(total_cost_usd=0.25); say('ok')", 25),
        ({"backend": "fake"}, "sys.exit(1)", 72),
        ({"backend": "other", "model": "scripted"}, "say('ok')", 48),
    ],
    ids=["its own cost", "cut off", "a price, but no usage"],
)
async def test_a_clis_turn_counts(serve, config, question, cents):
    server = await serve(LIMITED + "\n" + section() + section("acp", "other"), environ=CLI_ENVIRON)
    await server.api.run(question, config=config)
    assert await books(server) == [cents, 0]
    with refused("FAILED_PRECONDITION", "PRICE_UNKNOWN"):
        await server.api.run("say('ok')", config={"backend": "other"})


async def test_a_known_model_is_priced_from_the_first_turn_with_no_library_loaded(
    spawn, model, tmp_path
):
    (tmp_path / "probe.py").write_text(
        "import sys\n"
        "def loaded() -> list[str]:\n"
        '    """Those of the large libraries that are loaded."""\n'
        "    large = ('genai_prices', 'botocore', 'google.auth', 'azure.identity')\n"
        "    return [name for name in large if name in sys.modules]\n"
    )
    server = await spawn('[limits]\nusd_per_day = 5\n[tools.loaded]\npython = "probe:loaded"')
    model.script(
        Say(calls=[Use("loaded")], usage=(1000, 100, 400, 0)), Say("ok", usage=(10, 1, 0, 0))
    )
    config = {"model": "anthropic:claude-haiku-4-5", "tools": ["loaded"]}
    result = await server.api.run(config=config)
    assert result.usage.cost_micros == (600 * 1 + 400 * 0.1 + 100 * 5) + (10 + 5)
    assert model.requests[-1].messages[-1].text == "[]"
