"""A session whose log cannot be folded, or that is not the caller's to fold."""

import contextlib
import sqlite3

import pytest

from tests.support import tenants
from tests.support.calls import refused, tool
from tests.support.plans import calling
from tests.support.scripted import Say, Use
from turnkeep import v1
from turnkeep_server.stored.v1.record_pb2 import Record

OUT_OF_PLACE = Record(event=v1.Event(turn_id="none", turn_finished=v1.TurnFinished()))
DAMAGE = {
    "not a record": ("UPDATE records SET data = ? WHERE id & 255 = 1", [b"\xff\xff"]),
    "out of place": (
        "UPDATE records SET data = ?, repeat_size = 0 WHERE id & 255 = 4",
        [OUT_OF_PLACE.SerializeToString()],
    ),
    "wrong source": ("UPDATE records SET source_distance = 99 WHERE repeat_size", []),
    "missing": ("DELETE FROM records WHERE id & 255 > 3", []),
}


def execute(store_url, *statement):
    with contextlib.closing(sqlite3.connect(store_url.removeprefix("sqlite:///"))) as db, db:
        assert db.execute(*statement).rowcount


@pytest.mark.parametrize("damage", DAMAGE)
async def test_a_damaged_session_says_so_and_can_be_released(
    serve, model, store_url, server_log, damage
):
    server = await serve()
    model.script(Say(calls=[Use("add")]))
    session_id = (await server.api.run(config={"client_tools": [tool()]})).session_id
    await server.api.Start(task="queued", session_id=session_id)
    await server.stop()
    execute(store_url, *DAMAGE[damage])

    server = await serve()
    for _ in range(2):
        with refused("INTERNAL", "INTERNAL") as caught:
            await server.api.status(session_id)
        assert "release it" in caught.value.details()
    assert len((await server.api.ListSessions()).sessions) == 1
    assert (await server.api.ReleaseSession(session_id=session_id)).released
    assert not (await server.api.ListSessions()).sessions
    store = server.parts.store
    assert [await store.tally(name, None) for name in ("queued", "waiting")] == [0, 0]


async def test_a_subagents_log_without_its_start_is_damaged(serve, model, store_url, server_log):
    agents = 'default_agent = "a"\n[agents.a]\ndescription = "Helps."\ntools = ["agent:a"]'
    server = await serve(agents)
    model.script(calling("agent:a", task="hi"))
    session_id = (await server.api.run()).session_id
    await server.stop()
    first = "SELECT (position << 32) + 1 FROM sessions WHERE parent_id != ''"
    execute(store_url, f"UPDATE records SET data = x'' WHERE id = ({first})")

    server = await serve(agents)
    with refused("INTERNAL", "INTERNAL") as caught:
        await server.api.status(session_id)
    assert "release it" in caught.value.details()
    assert (await server.api.ReleaseSession(session_id=session_id)).released


@pytest.mark.parametrize(
    "change",
    [("UPDATE trees SET format = 99",), DAMAGE["not a record"], ("UPDATE trees SET due = 0",)],
)
async def test_another_owners_log_is_not_read_and_seems_not_to_exist(
    serve, store_url, monkeypatch, change
):
    server = await serve(tenants.TOML, environ=tenants.ENVIRON)
    session_id = (await tenants.tenant(server, "acme").run()).session_id
    await server.stop()
    execute(store_url, *change)

    server = await serve(tenants.TOML, environ=tenants.ENVIRON)
    monkeypatch.delattr(type(server.parts.store), "records")
    bolt = tenants.tenant(server, "bolt")
    for call in (bolt.Status, bolt.ListEvents, bolt.Interrupt, bolt.ForkSession):
        with refused("NOT_FOUND", "SESSION_NOT_FOUND"):
            await call(session_id=session_id)
    assert not (await bolt.ReleaseSession(session_id=session_id)).released
