"""Room on each replica, and what replicas cost the database."""

import asyncio
from collections import Counter
from urllib.parse import quote

import pytest

from tests.support.calls import read_all, read_until
from tests.support.probes import eventually, mid_reply, name_of
from tests.support.scripted import Gate, Say
from turnkeep import v1


async def test_each_replica_takes_only_what_it_has_room_for(serve, model):
    servers = [await serve(max_running_sessions=2) for _ in range(3)]
    api, gate = servers[0].api, Gate()
    model.respond = lambda _: Say(gate, "done")
    started = [await api.Start(task="hi") for _ in range(8)]
    await model.received(6)

    async def two_each_and_two_queued():
        sessions = (await api.ListSessions()).sessions
        running = {(name_of(server), v1.AGENT_STATE_RUNNING): 2 for server in servers}
        expected = running | {("", v1.AGENT_STATE_QUEUED): 2}
        return Counter((each.replica, each.state) for each in sessions) == expected

    await eventually(two_each_and_two_queued)
    assert len(model.requests) == 6
    gate.open()
    assert [(await api.wait(each.session_id)).output for each in started] == ["done"] * 8
    assert len(model.requests) == 8


async def test_replicas_start_at_once_on_an_empty_database(spawn):
    servers = await asyncio.gather(*(spawn() for _ in range(3)))
    for server in servers:
        assert (await server.api.run(session_key="shared")).output == "echo: hi"
    assert len((await servers[0].api.ListSessions()).sessions) == 1


async def test_connections_do_not_grow_with_streams(serve, model, postgres, store_url):
    here, there = await serve(), await serve()
    sessions = [(await mid_reply(here, model))[0] for _ in range(20)]
    for _ in range(25):  # Cancelled at every stage, some in the middle of a query.
        streams = [there.api.Watch(session_id=session_id) for session_id in sessions * 2]
        await streams[0].read()
        for stream in streams:
            stream.cancel()
    streams = [there.api.Watch(session_id=session_id) for session_id in sessions * 10]
    await asyncio.gather(*(read_until(stream, "delta") for stream in streams))
    query = """SELECT count(*) FROM pg_stat_activity
        WHERE datname = current_database() AND application_name = 'turnkeep'"""
    assert 2 <= int(postgres.sql(query, store_url)) <= 2 * 8
    for stream in streams:
        stream.cancel()

    async def nothing_is_pinned():
        return not there.parts.trees.in_use

    await eventually(nothing_is_pinned)


@pytest.fixture
def pooled_url(postgres, store_url):
    with postgres.pgbouncer(default_pool_size=2) as port:
        yield store_url.replace(f":{postgres.port}/", f":{port}/")


@pytest.mark.parametrize("listens", [True, False])
async def test_replicas_work_behind_pgbouncer(
    pooled_url, store_url, serve, model, server_log, listens
):
    url = pooled_url + (f"?listen_url={quote(store_url, safe='')}" if listens else "")
    here, there = await serve(store=url), await serve(store=url)
    assert any("listen_url" in entry["event"] for entry in server_log) != listens
    session_id, _ = await mid_reply(here, model)
    stream = there.api.Watch(session_id=session_id)
    await read_until(stream, "delta" if listens else "iteration_started")
    await there.api.SendMessage(session_id=session_id, message="b", on_busy=v1.ON_BUSY_INTERRUPT)
    assert (await read_all(stream))[-1].turn_finished.result.output == "echo: b"
