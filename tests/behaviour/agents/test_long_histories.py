"""A long fork or import is stored in pieces, and shows whole or not at all."""

import asyncio

import pytest

from tests.support.calls import of_kind, refused
from tests.support.crashing import crash
from tests.support.probes import eventually
from tests.support.scripted import Gate
from turnkeep import v1
from turnkeep_server.base.limits import KIB, MIB
from turnkeep_server.engine import creating
from turnkeep_server.store.failures import store_unavailable
from turnkeep_server.store.rows import SessionQuery

pytestmark = pytest.mark.usefixtures("both_stores")

TEXTS = [f"{number} " + "x" * 100 * KIB for number in range(10)]
HISTORY = [
    v1.AgentMessage(role=role, text=text)
    for role, text in zip([v1.ROLE_USER, v1.ROLE_ASSISTANT] * 5, TEXTS, strict=True)
]


def file(number, size):
    return v1.Attachment(media_type="application/pdf", data=b"%%PDF-1.7 %d" % number + bytes(size))


async def listed(api, **filters):
    return [each.session_id for each in (await api.ListSessions(**filters)).sessions]


async def unfinished(server):
    query = SessionQuery(None, 10, MIB, parent_id=creating.UNFINISHED)
    return (await server.parts.store.sessions(query))[0]


def after_commit(server, is_the_one, action):
    """Runs the action once the first such commit is stored, before its caller hears of it."""
    store = server.parts.store
    commit = store.commit

    async def intercepted(each):
        await commit(each)
        if is_the_one(each):
            store.commit = commit
            await action()

    store.commit = intercepted


def is_second(commit):
    return commit.head.version == 2


async def test_an_import_and_its_fork_are_whole_and_no_commit_is_large(server, model):
    api, sizes = server.api, []

    def measure(commit):
        sizes.extend(sum(map(len, [*a.records, *a.blobs.values()])) for a in commit.appends)

    after_commit(server, measure, None)
    files = [file(number, 200 * KIB) for number in range(6)]
    shown = [v1.AgentMessage(role=v1.ROLE_USER, attachments=[each]) for each in files]
    request = {"session_key": "k", "labels": {"a": "b"}, "request_id": "r"}
    source = (await api.CreateSession(messages=HISTORY + shown, **request)).session
    assert (await api.CreateSession(messages=HISTORY + shown, **request)).session == source
    assert (await api.run("one", session_key="k")).session_id == source.session_id
    fork = (await api.ForkSession(session_id=source.session_id)).session.session_id
    assert max(sizes) < 2 * creating.PIECE_BYTES
    assert await listed(api, labels={"a": "b"}) == [fork, source.session_id]

    await api.ReleaseSession(session_id=source.session_id)
    messages = [each.message for each in of_kind(await api.log(fork), "message_imported")]
    assert [each.text for each in messages[:10]] == TEXTS
    for message, sent in zip(messages[10:], files, strict=True):
        chunks = api.ReadBlob(session_id=fork, blob_id=message.attachments[0].blob_id)
        assert b"".join([chunk.data async for chunk in chunks]) == sent.data
    assert (await api.run("two", session_id=fork)).state == v1.AGENT_STATE_COMPLETED


async def test_an_unfinished_import_is_hidden_and_gives_way_to_one_that_takes_its_key(server):
    api, gate = server.api, Gate()
    after_commit(server, is_second, gate.hold)
    slow = api.CreateSession(messages=HISTORY, session_key="k")
    await gate.reached()
    assert await listed(api) == []
    with refused("RESOURCE_EXHAUSTED", "TOO_LARGE"):
        await listed(api, parent_session_id=creating.UNFINISHED)
    quick = await api.CreateSession(session_key="k")
    gate.open()
    assert (await slow).session == quick.session
    assert await unfinished(server) == []


async def test_a_cancelled_import_leaves_nothing(server):
    after_commit(server, is_second, (gate := Gate()).hold)
    call = server.api.CreateSession(messages=HISTORY)
    await gate.reached()
    assert len(await unfinished(server)) == 1
    call.cancel()

    async def is_gone():
        return not await unfinished(server)

    await eventually(is_gone)
    assert await listed(server.api) == []


async def test_an_import_whose_last_commit_landed_unheard_is_kept(server):
    async def lose_the_answer():
        raise store_unavailable("the answer was lost")

    after_commit(server, lambda commit: commit.receipt, lose_the_answer)
    made = await server.api.CreateSession(messages=HISTORY, request_id="r")
    assert await listed(server.api) == [made.session.session_id]


async def test_what_a_crash_left_unfinished_is_released(serve, monkeypatch):
    server = await serve()
    kept = (await server.api.CreateSession(messages=HISTORY)).session.session_id
    after_commit(server, is_second, (gate := Gate()).hold)
    call = server.api.CreateSession(messages=HISTORY)
    await gate.reached()
    (left,) = await unfinished(server)
    crashing = asyncio.create_task(crash(server))
    await asyncio.sleep(0)
    call.cancel()
    await crashing
    monkeypatch.setattr(creating, "ABANDONED_SECONDS", 0.05)
    server = await serve()

    async def is_gone():
        return not await server.parts.store.head(v1.Session.FromString(left.summary).session_id)

    await eventually(is_gone)
    assert await listed(server.api) == [kept]
