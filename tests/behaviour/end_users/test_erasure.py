"""`EraseUser`: what it leaves in the store, and what races with it."""

import asyncio
import sqlite3
from contextlib import closing
from pathlib import Path

import asyncpg
import pytest

from tests.behaviour.end_users.test_memory import KEEPER, doing, kept, on_both_stores
from tests.support import schedules, tenants, webhooks
from tests.support.calls import refused
from tests.support.crashing import crash
from tests.support.plans import ask, plan
from tests.support.probes import eventually
from tests.support.tenants import end_user, tenant
from turnkeep import v1
from turnkeep_server.sessions.forking import ForkSource

# The id and all the words of the user who is erased start with this.
MARK = "zqzq"
USER = f'{MARK}"ë'
ALLOWED = '[auth]\nallow = ["tool:memory", "agent:*"]\n[agents.default]\n'


async def every_table(url):
    """The values of each, as bytes. A full text index's own tables are among them."""

    def as_bytes(rows):
        values = (value for row in rows for value in row)
        return b" ".join(v if isinstance(v, bytes) else str(v).encode() for v in values)

    if url.startswith("sqlite"):
        with closing(sqlite3.connect(url.removeprefix("sqlite:///"))) as db:
            names = db.execute("SELECT name FROM sqlite_master WHERE type = 'table'").fetchall()
            return {name: as_bytes(db.execute(f"SELECT * FROM {name}")) for (name,) in names}
    db = await asyncpg.connect(url)
    try:
        names = await db.fetch("SELECT tablename FROM pg_tables WHERE schemaname = 'turnkeep'")
        return {n: as_bytes(await db.fetch(f"SELECT * FROM turnkeep.{n}")) for (n,) in names}
    finally:
        await db.close()


async def tables_with(url, *words):
    tables = await every_table(url)
    return {name for name, data in tables.items() if any(each.encode() in data for each in words)}


class Held:
    """Holds the next call of a method until `go` is set."""

    def __init__(self, holder, name):
        self.reached, self.go, self.ended = asyncio.Event(), asyncio.Event(), asyncio.Event()
        real = getattr(holder, name)

        async def held(*arguments):
            object.__setattr__(holder, name, real)
            self.reached.set()
            await self.go.wait()
            try:
                return await real(*arguments)
            finally:
                self.ended.set()

        object.__setattr__(holder, name, held)


async def live_a_life(server, follower, user_id, word, owner="acme"):
    """Leaves the word wherever a user's data can be. Gives the ids of the sessions."""
    api, of_user = tenant(server, owner), {"user_id": user_id, "labels": {"name": word}}
    note = v1.Attachment(media_type="text/plain", data=word.encode())
    saved = await api.run(doing("save", f"{word} is a secret"), config=KEEPER, **of_user)
    await api.run(session_id=saved.session_id, attachments=[note])
    fork = (await api.ForkSession(session_id=saved.session_id)).session
    caller = v1.AgentConfig(tools=["agent:default"])
    parent = await api.run(plan(ask("default", word)), config=caller, **of_user)
    anonymous = await api.run(word, session_key=f"{word} chat", request_id=fork.session_id[-9:])
    await api.UpdateSession(session_id=anonymous.session_id, user_id=user_id, title=word)
    released = await api.run(word, **of_user)
    await api.ReleaseSession(session_id=released.session_id)
    later = {"seconds": server.parts.store.now() // 10**6 + 3600}
    delayed = await api.Start(task=word, start_time=later, **of_user)
    running = await api.Start(task=f"hold {owner}{word}", **of_user)
    await follower.gates[f"{owner}{word}"].reached()
    await schedules.put(api, f"{word} by user", {"task": word, "user_id": user_id})
    await schedules.put(api, f"{word} by key", {"task": word, "session_key": f"{word} chat"})
    await schedules.put(api, f"{word} by id", {"task": word, "session_id": fork.session_id})
    made = (saved, fork, parent, anonymous, released, delayed, running)
    return [each.session_id for each in made]


@on_both_stores
async def test_no_table_holds_the_users_words_and_others_keep_theirs(serve, follower, store_url):
    async with webhooks.Receiver() as receiver:
        receiver.answers["hook"] = 500
        toml = f"{ALLOWED}{receiver.toml(more='include_content = true')}{tenants.TOML}"
        server = await serve(toml, environ=tenants.ENVIRON | webhooks.ENVIRON)
        api = tenant(server, "acme")
        feed, _ = await webhooks.open_feed(api)
        ids = await live_a_life(server, follower, USER, f"{MARK}word")
        browser = await end_user(server, USER, context_json=f'"{MARK}"')
        ids.append((await browser.run(MARK, session_key=MARK, request_id=MARK)).session_id)
        cursor = (await webhooks.take(feed, 1))[0].cursor
        others = await live_a_life(server, follower, "ann", "hers")
        await api.run(user_id="ann", labels={"user_id": "nobody"})
        assert await tables_with(store_url, MARK, *ids) >= {
            *("sessions", "records", "blobs", "labels", "receipts", "feed"),
            *("deliveries", "memories", "schedules", "user_tokens", "usage"),
        }
        with_others = await tables_with(store_url, "hers", *others)

        for owner, user_id in (("bolt", USER), ("acme", "nobody")):
            assert await tenant(server, owner).EraseUser(user_id=user_id) == v1.EraseUserResponse()
        erased = await api.EraseUser(user_id=USER)

        assert erased == v1.EraseUserResponse(sessions=7, memories=1, schedules=3)
        assert await tables_with(store_url, MARK, *ids) == set()
        assert await tables_with(store_url, "hers", *others) == with_others
        assert await tables_with(store_url, "nobody") >= {"deliveries"}
        if store_url.startswith("sqlite"):
            path = Path(store_url.removeprefix("sqlite:///"))
            assert not any(MARK.encode() in f.read_bytes() for f in path.parent.glob("*.db*"))
        await follower.gates[f"acme{MARK}word"].abandoned()
        with refused("UNAUTHENTICATED", "TOKEN_INVALID"):
            await browser.run()
        feed, _ = await webhooks.open_feed(api, cursor=cursor)
        assert (await webhooks.take(feed, 1))[0].event.session_id == others[0]
        assert await kept(api, query="secret") == ["hers is a secret"]


@on_both_stores
@pytest.mark.parametrize("step", ["hold", "blank_entries"])
async def test_it_finishes_by_itself_after_a_crash(serve, store_url, step):
    server = await serve(lease_seconds=1)
    saved = await server.api.run(doing("save", MARK), config=KEEPER, user_id=USER)
    held = Held(server.parts.store.erasures.writes, step)
    erasing = server.api.EraseUser(user_id=USER)
    await held.reached.wait()
    erasing.cancel()
    await crash(server)
    assert await tables_with(store_url, saved.session_id)
    api = (await serve()).api

    async def is_done():
        return not await tables_with(store_url, MARK, saved.session_id)

    await eventually(is_done)
    assert (await api.run("back again", user_id=USER)).output == "echo: back again"


@on_both_stores
async def test_the_user_gets_no_session_until_it_has_finished(server):
    api = server.api
    own = (await api.run(user_id="ann")).session_id
    anonymous = (await api.run()).session_id
    held = Held(server.parts.store.erasures.writes, "hold")
    erasing = api.EraseUser(user_id="ann")
    await held.reached.wait()
    for call in (
        api.Run(task="hi", user_id="ann"),
        api.CreateSession(user_id="ann"),
        api.ForkSession(session_id=own),
        api.UpdateSession(session_id=anonymous, user_id="ann"),
    ):
        with refused("ABORTED", "USER_BEING_ERASED", "user_id"):
            await call
    await api.run(user_id="bob")
    held.go.set()
    assert (await erasing).sessions == 1
    await api.UpdateSession(session_id=anonymous, user_id="ann")


@on_both_stores
async def test_a_fork_or_a_schedule_that_was_under_way_brings_nothing_back(
    server, store_url, monkeypatch
):
    api, read, go = server.api, asyncio.Event(), asyncio.Event()
    copy_into = ForkSource.copy_into

    async def copy_and_wait(*arguments):
        await copy_into(*arguments)
        read.set()
        await go.wait()

    monkeypatch.setattr(ForkSource, "copy_into", copy_and_wait)
    forking = api.ForkSession(session_id=(await api.run(MARK, user_id=USER)).session_id)
    await read.wait()
    await schedules.put(api, request={"task": MARK, "user_id": USER})
    firing = Held(server.parts.store, "commit")
    await schedules.make_due(server)
    await firing.reached.wait()

    await api.EraseUser(user_id=USER)
    go.set()
    firing.go.set()
    with refused("NOT_FOUND", "SESSION_NOT_FOUND"):
        await forking
    await firing.ended.wait()
    assert await tables_with(store_url, MARK) == set()


@pytest.mark.parametrize("store_url", ["postgres"], indirect=True)
async def test_a_replica_that_is_behind_neither_saves_nor_erases_afterwards(serve, store_url):
    late, other = await serve(), await serve()
    writes = late.parts.store.memories.writes
    add, rows = writes.add, asyncio.Queue()

    async def never_arrives(row):
        rows.put_nowait(row)
        await asyncio.Future()

    object.__setattr__(writes, "add", never_arrives)
    await late.api.Start(task=doing("save", MARK), config=KEEPER, user_id="ann")
    row = await rows.get()
    listing = Held(late.parts.store.erasures, "roots")
    erasing = late.api.EraseUser(user_id="ann")
    await listing.reached.wait()

    await other.api.EraseUser(user_id="ann")
    await add(row)
    assert await tables_with(store_url, MARK) == set()
    await other.api.run(doing("save", "A new life"), config=KEEPER, user_id="ann")
    listing.go.set()
    assert await erasing == v1.EraseUserResponse()
    assert await kept(other.api) == ["A new life"]
    assert len((await other.api.ListSessions(user_id="ann")).sessions) == 1
