"""Finding sessions by their words, agent and time, and reading a log backwards."""

from datetime import UTC, datetime

import pytest

from tests.behaviour.end_users.test_erasure import Held, tables_with
from tests.support import tenants
from tests.support.calls import refused
from tests.support.probes import eventually
from tests.support.scripted import Say
from tests.support.tenants import end_user, tenant
from turnkeep import v1
from turnkeep_server.base import limits
from turnkeep_server.sessions import search
from turnkeep_server.store import search as index
from turnkeep_server.store.rows import SessionQuery
from turnkeep_server.store.sqlite import wal

pytestmark = pytest.mark.parametrize("store_url", ["sqlite", "postgres"], indirect=True)


@pytest.fixture(autouse=True)
def patient(monkeypatch):
    monkeypatch.setattr(search, "PATIENCE_SECONDS", 30)


async def found(api, query="", **fields):
    page = await api.ListSessions(query=query, **fields)
    assert not page.incomplete
    return "".join(each.session_key or "?" for each in page.sessions)


async def test_any_text_finds_the_sessions_that_have_all_of_its_words(serve, monkeypatch):
    monkeypatch.setattr(index, "_RECORDS_AT_ONCE", 4)
    server = await serve("[agents.clerk]")
    api = server.api
    first = await api.run("Refund order #A-17, s'il vous plaît", session_key="a", user_id="ann")
    middle = datetime.fromtimestamp(server.parts.store.now() / 1e6, UTC)
    await api.run("我住在北京 NOT refund", session_key="b", config={"agent_id": "clerk"})
    await api.run("x" * limits.INLINE_FIELD_BYTES + " needle", session_key="c", labels={"k": "v"})
    history = [v1.AgentMessage(role=v1.ROLE_USER, text="Привет")]
    imported = await api.CreateSession(session_key="d", messages=history)
    await api.UpdateSession(session_id=imported.session.session_id, title="Old ticket")
    for query, keys in {
        "REFUND": "ba",
        "plait a-17 refund": "a",
        'refund" NOT (*': "b",
        "refund OR needle": "",
        "北京": "b",
        "echo": "cba",
        "needle": "c",
        "привет ticket": "d",
        "refund " * 500: "ba",
        "'&|!:*\0\\": "",
    }.items():
        assert await found(api, query) == keys, query

    await api.run("by cheque", session_key="a")
    await api.ForkSession(session_id=first.session_id)
    assert await found(api, "cheque refund") == await found(api, "echo", user_id="ann") == "?a"
    assert await found(api, "echo", labels={"k": "v"}) == "c"
    assert await found(api, agent_id="clerk") == await found(api, "echo", agent_id="clerk") == "b"
    assert await found(api, start_time=middle) == "?dcb"
    assert await found(api, "echo", end_time=middle) == "a"
    page = await api.ListSessions(query="echo", page_size=3)
    assert await found(api, "echo", page_token=page.next_page_token) == "a"
    with refused("INVALID_ARGUMENT", "INVALID_FIELD", "end_time"):
        await api.ListSessions(start_time=middle, end_time={"seconds": 1})


async def test_a_caller_finds_only_what_it_may_read(serve, model):
    server = await serve(
        f'[auth]\nallow = ["agent:*"]\n[agents.audit]\n[agents.default]\n{tenants.TOML}',
        environ=tenants.ENVIRON,
    )
    acme, ann = tenant(server, "acme"), await end_user(server, "ann")
    model.script(Say("granted", reasoning="thought"))
    own = await acme.run("refund", user_id="ann", session_key="a", instructions="instructed")
    later = {"seconds": server.parts.store.now() // 10**6 + 3600}
    await acme.Start(task="fraud", session_id=own.session_id, start_time=later)
    await acme.run("refund", user_id="bob", session_key="b")
    await tenant(server, "bolt").run("refund", user_id="ann", session_key="c")

    assert await found(acme, "refund") == "ba"
    assert await found(acme, "refund fraud") == "a"
    assert await found(ann, "refund") == await found(ann, "granted") == "?"
    for hidden in ("fraud", "thought", "instructed"):
        assert await found(ann, hidden) == ""
    for _ in range(2):
        await acme.run("suspect", user_id="ann", config={"agent_id": "audit"})
    for filters in ({"query": "suspect"}, {"agent_id": "audit"}):
        assert await ann.ListSessions(page_size=1, **filters) == v1.ListSessionsResponse()
    await ann.run("granted")
    first = await ann.ListSessions(query="granted", page_size=1)
    second = await ann.ListSessions(query="granted", page_token=first.next_page_token)
    assert [each.session_id for each in second.sessions] == [own.session_id]
    page, _ = await server.parts.store.sessions(
        SessionQuery(
            None, 9, limits.PAGE_BYTES, terms=index.terms_to_find("refund", with_notes=True)
        )
    )
    assert len(page) == 3


async def test_words_are_indexed_unasked_and_forgotten_with_their_session(
    serve, store_url, monkeypatch
):
    monkeypatch.setattr(search, "GATHERING_SECONDS", 0)
    server = await serve()
    api, table = server.api, server.parts.store.search

    def holding(word):
        # FTS5 leaves out the start of a term that it shares with the one before.
        return tables_with(store_url, index.term_for(word, is_note=False)[3:])

    released = await api.run("walrus")
    await api.run("narwhal", user_id="ann")
    await api.run("orca", session_key="k")
    await eventually(lambda: holding("orca"))
    assert await found(api, "walrus") == await found(api, "narwhal") == "?"
    await api.ReleaseSession(session_id=released.session_id)
    assert await found(api, "walrus") == ""
    assert await holding("walrus") == set()

    monkeypatch.setattr(wal, "REBUILD_BYTES", 0)  # As in a large store, which only erasure merges.
    released = await api.run("manatee")
    assert await found(api, "manatee") == "?"
    await api.ReleaseSession(session_id=released.session_id)
    assert await found(api, "manatee") == ""
    assert "session_words" not in await holding("manatee")

    held = Held(table.index, "add")
    await api.run("beluga", user_id="ann")
    await held.reached.wait()
    with monkeypatch.context() as hurried:
        hurried.setattr(search, "PATIENCE_SECONDS", 0)
        assert (await api.ListSessions(query="orca")).incomplete
    await api.EraseUser(user_id="ann")
    held.go.set()
    assert await found(api, "echo") == "k"
    for word in ("manatee", "narwhal", "beluga"):
        assert await holding(word) == set()


async def test_a_log_is_paged_backwards(api, monkeypatch):
    session_id = (await api.run("x" * 2000)).session_id
    log = await api.log(session_id)

    async def before(sequence, **fields):
        page = await api.ListEvents(session_id=session_id, before_sequence=sequence, **fields)
        return list(page.events), page.has_more

    assert await before(2**63 - 1, page_size=2) == (log[-2:], True)
    assert await before(4) == (log[:3], False)
    assert await before(5, after_sequence=2) == (log[2:4], False)
    assert await before(1) == await before(2, after_sequence=3) == ([], False)
    monkeypatch.setattr(limits, "PAGE_BYTES", 2500)
    read, has_more = await before(len(log) + 1)
    assert has_more
    while has_more:
        page, has_more = await before(read[0].sequence)
        read = page + read
    assert read == log
