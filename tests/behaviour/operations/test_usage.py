"""`GetUsage`."""

from datetime import UTC, datetime

import pytest

from tests.support import tenants
from tests.support.calls import read_until, refused
from tests.support.plans import Follower, ask, plan
from tests.support.scripted import Gate, Say
from tests.support.tenants import end_user, tenant
from turnkeep_server.base import limits

pytestmark = pytest.mark.parametrize("store_url", ["sqlite", "postgres"], indirect=True)

# A scripted call is 10 tokens in and 5 out, and so costs 20 millionths of a dollar.
PRICES = "[providers.openai]\nprices = { scripted = { input = 1, output = 2 } }\n"
PRICED, UNPRICED = {"model": "openai:scripted"}, {"model": "openai:unlisted"}


async def sums(api, *group_by, **fields):
    """Each row's turns, calls, unpriced calls and cost, by its keys."""
    return {
        "/".join(row.keys[name] for name in group_by): (
            *(row.turns, row.calls, row.unpriced_calls),
            row.usage.cost_micros if row.usage.HasField("cost_micros") else None,
        )
        for row in (await api.GetUsage(group_by=group_by, **fields)).rows
    }


async def test_each_call_counts_once_whatever_becomes_of_its_session(serve, model):
    model.respond = Follower()
    server = await serve(f'{PRICES}[agents.aide]\nmodel = "openai:scripted"')
    api, key, value = server.api, 'a "$.é', '\\"\0 %41'
    assert await sums(api) == {"": (0, 0, 0, 0)}
    config = PRICED | {"tools": ["agent:aide"]}
    first = await api.run(
        plan(ask("aide", "hi")), config=config, user_id="ann", labels={key: value}
    )
    assert await sums(api) == {"": (1, 3, 0, first.usage.cost_micros)}
    middle = datetime.fromtimestamp(server.parts.store.now() / 1e6, UTC)
    fork = (await api.ForkSession(session_id=first.session_id)).session
    await api.run(session_id=fork.session_id)
    anonymous = await api.run(config=UNPRICED, labels={"plan": "free"})
    for each in (first, fork):
        await api.ReleaseSession(session_id=each.session_id)

    assert await sums(api, "day") == {f"{middle:%F}": (3, 5, 1, 80)}
    assert await sums(api, "model", "agent") == {
        "openai:scripted/": (2, 3, 0, 60),
        "openai:scripted/aide": (0, 1, 0, 20),
        "openai:unlisted/": (1, 1, 1, None),
    }
    assert await sums(api, f"label:{key}", end_time=middle) == {value: (1, 3, 0, 60)}
    assert await sums(api, "user", start_time=middle) == {"": (1, 1, 1, None), "ann": (1, 1, 0, 20)}

    await api.UpdateSession(session_id=anonymous.session_id, user_id="ann")
    await api.ReleaseSession(session_id=anonymous.session_id)
    assert await sums(api, "user") == {"ann": (3, 5, 1, 80)}
    await api.EraseUser(user_id="ann")
    assert await sums(api, "user", "label:plan", f"label:{key}") == {"//": (3, 5, 1, 80)}

    model.script(Say("cut", Gate()))
    events = await read_until(
        stream := api.RunStream(task="hi", user_id="bo", config=PRICED), "delta"
    )
    await api.Interrupt(session_id=events[0].session_id)
    await read_until(stream, "turn_finished")
    assert (await sums(api, "user"))["bo"] == (1, 1, 1, None)


async def test_a_replay_counts_its_own_calls_and_no_turn(serve):
    api = (await serve(PRICES)).api
    await api.run(session_key="k", config=PRICED)
    last = await api.run(session_key="k")
    replay = await api.ReplayTurn(session_id=last.session_id, turn_id=last.turn_id)
    await api.wait(replay.session_id)
    assert list((await sums(api, "label:replay")).values()) == [(2, 2, 0, 40), (0, 1, 0, 20)]


async def test_owners_pages_and_refusals(serve, monkeypatch):
    server = await serve(tenants.TOML, environ=tenants.ENVIRON)
    acme, bolt = tenant(server, "acme"), tenant(server, "bolt")
    for name in ("é", "Z", "a"):
        await acme.run(labels={"team": name})
    assert await sums(bolt, "owner") == {}
    with refused("PERMISSION_DENIED", "SCOPE_MISSING"):
        await bolt.GetUsage(owner="acme")
    with refused("PERMISSION_DENIED", "SCOPE_MISSING"):
        await (await end_user(server, "ann")).GetUsage()

    monkeypatch.setattr(limits, "USAGE_ROWS", 2)
    groups = ["day", "label:team"]
    first = await acme.GetUsage(group_by=groups)
    await acme.run(labels={"team": "A"})
    second = await acme.GetUsage(group_by=groups, page_token=first.next_page_token)
    assert [row.keys["label:team"] for row in (*first.rows, *second.rows)] == ["é", "Z", "a"]
    assert not second.next_page_token
    for token in (first.next_page_token, "é", "MQ==.0"):
        with refused("INVALID_ARGUMENT", "INVALID_PAGE_TOKEN"):
            await acme.GetUsage(group_by=["day", "user"], page_token=token)
    for name in ("week", "label:", ""):
        with refused("INVALID_ARGUMENT", "INVALID_FIELD", "group_by[0]"):
            await acme.GetUsage(group_by=[name])
