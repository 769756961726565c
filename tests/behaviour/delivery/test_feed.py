import pytest

from tests.support import tenants
from tests.support.calls import kind, kinds, read_all, refused, tool
from tests.support.plans import allow, ask, plan, use
from tests.support.probes import eventually
from tests.support.webhooks import open_feed, published, take
from turnkeep import v1
from turnkeep_server.base import limits

HELPER = '[agents.helper]\nclient_tools = [{ name = "refund" }]\nrequire_approval = ["refund"]\n'


async def test_it_gives_roots_events_once_from_any_cursor_and_across_a_restart(serve, monkeypatch):
    monkeypatch.setattr(limits, "FEED_PAGE_SIZE", 3)
    monkeypatch.setattr(limits, "FEED_READ_BYTES", 1)
    server = await serve(HELPER)
    api = server.api
    earlier = await api.run("before")
    stream, start = await open_feed(api)

    task, config = plan(ask("helper", plan(use("refund")))), {"tools": ["agent:helper"]}
    waiting = await api.run(task, config=config, session_key="clé", labels={"team": "blå"})
    root, [call] = waiting.session_id, waiting.pending_approvals
    await allow(api, root, call)
    await api.answer(root, call, "done")
    await api.wait(root)
    fork = (await api.ForkSession(session_id=root)).session.session_id
    await api.CreateSession(messages=[{"role": v1.ROLE_USER, "text": "imported"}])
    await api.run("in the fork", session_id=fork)

    seen = await take(stream, 7)
    expected = published(await api.log(root)) + published(await api.log(fork))[-2:]
    assert [each.event for each in seen] == expected
    assert kinds(expected[1:4]) == ["approval_requested", "approval_decided", "tool_requested"]
    assert (seen[0].session_key, seen[0].labels, seen[0].owner) == (
        "clé",
        {"team": "blå"},
        "default",
    )

    await server.stop()
    with refused("UNAVAILABLE", "SERVER_DRAINING"):
        await read_all(stream)
    api = (await serve(HELPER)).api
    expected += published(await api.log((await api.run("later")).session_id))
    for index, cursor in enumerate([start, *(each.cursor for each in seen)]):
        again, first = await open_feed(api, cursor=cursor)
        assert first == cursor
        assert [each.event for each in await take(again, 9 - index)] == expected[index:]
    oldest, _ = await open_feed(api, from_oldest=True)
    assert (await take(oldest, 1))[0].event.session_id == earlier.session_id


async def test_filters_and_owners_hold_even_for_a_released_session(serve):
    server = await serve(tenants.TOML, environ=tenants.ENVIRON)
    acme, bolt = tenants.tenant(server, "acme"), tenants.tenant(server, "bolt")
    admin = tenants.tenant(server, "ops", "admin")
    live, start = await open_feed(admin, kinds=["turn_finished"])
    red, blue = {"team": "red", "a": "b"}, {"team": "blue", "a": "b"}
    results = [
        await acme.run("secret", labels=red, session_key="secret"),
        await bolt.run(labels=red),
        await acme.run(labels=blue),
        await acme.run(labels=red),
    ]
    ids = [each.session_id for each in results]
    assert [each.owner for each in await take(live, 4)] == ["acme", "bolt", "acme", "acme"]
    before = published(await acme.log(ids[0]))
    await acme.ReleaseSession(session_id=ids[0])

    async def finished(api, count, **fields):
        stream, _ = await open_feed(api, cursor=start, kinds=["turn_finished"], **fields)
        return [ids.index(each.event.session_id) for each in await take(stream, count)]

    assert await finished(acme, 3) == [0, 2, 3]
    assert await finished(acme, 2, labels=red) == [0, 3]
    assert await finished(bolt, 1) == await finished(admin, 1, owner="bolt") == [1]

    stream, _ = await open_feed(acme, cursor=start)
    for response, was in zip(await take(stream, 2), before, strict=True):
        getattr(was, kind(was)).Clear()
        assert (response.event, response.released) == (was, True)
        assert (response.session_key, response.labels) == ("", {})

    with refused("PERMISSION_DENIED", "SCOPE_MISSING", "owner"):
        await acme.WatchFeed(owner="bolt").read()
    with refused("INVALID_ARGUMENT", "INVALID_FIELD", "kinds[1]"):
        await acme.WatchFeed(kinds=["turn_started", "delta"]).read()
    with refused("INVALID_ARGUMENT", "INVALID_FIELD", "cursor"):
        await acme.WatchFeed(cursor="7").read()
    for foreign in ("1-1", "fffffffffffffff-1"):
        with refused("OUT_OF_RANGE", "CURSOR_OUT_OF_RANGE", "cursor") as caught:
            await acme.WatchFeed(cursor=foreign).read()
        assert "another store" in caught.value.details()


async def test_a_cursor_older_than_the_feed_is_refused_but_a_quiet_readers_stays_fresh(serve):
    server = await serve('[store]\nfeed_retention = "1s"')
    api = server.api
    quiet, start = await open_feed(api, kinds=["tool_requested"])
    await api.run()

    async def is_trimmed():
        return (await server.parts.store.outbox.feed.first()).position == 2

    await eventually(is_trimmed)
    with refused("OUT_OF_RANGE", "CURSOR_OUT_OF_RANGE", "cursor") as caught:
        await api.WatchFeed(cursor=start).read()
    assert "older than the feed" in caught.value.details()

    while (fresh := (await quiet.read()).cursor) == start:
        pass
    rejoined, _ = await open_feed(api, cursor=fresh)
    await api.run(plan(use("add")), config={"client_tools": [tool("add")]})
    assert kind((await take(quiet, 1))[0].event) == "tool_requested"
    assert kind((await take(rejoined, 1))[0].event) == "turn_started"


@pytest.mark.parametrize("store_url", ["postgres"], indirect=True)
async def test_a_reader_hears_of_another_replicas_commits_without_polling(serve, monkeypatch):
    monkeypatch.setattr("turnkeep_server.delivery.tail.POLL_SECONDS", 600)
    one, other = await serve(), await serve()
    stream, _ = await open_feed(one.api)
    for server in (other, one, other):
        await server.api.run(session_key="shared")
        seen = await take(stream, 2)
        assert kinds(each.event for each in seen) == ["turn_started", "turn_finished"]
    moved, _ = await open_feed(other.api, cursor=seen[0].cursor)
    assert await take(moved, 1) == seen[1:]


@pytest.mark.parametrize("store_url", ["sqlite"], indirect=True)
async def test_an_owners_readers_are_limited_apart_from_the_others(serve, monkeypatch):
    monkeypatch.setattr(limits, "FEED_READERS", 1)
    server = await serve(tenants.TOML, environ=tenants.ENVIRON)
    acme, bolt = tenants.tenant(server, "acme"), tenants.tenant(server, "bolt")
    _still_open = await open_feed(acme), await open_feed(bolt)
    with refused("RESOURCE_EXHAUSTED", "STREAM_LIMIT"):
        await acme.WatchFeed().read()
