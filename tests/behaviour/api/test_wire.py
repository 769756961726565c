"""Health, pings, heartbeats, and a disk that is full."""

import asyncio
import contextlib

import pytest
from grpc_health.v1 import health_pb2, health_pb2_grpc

from tests.support.calls import kinds, read_all, read_until, refused, tool
from tests.support.scripted import Gate, Say, Use
from turnkeep import v1
from turnkeep_server.api.grpc import server as api_server
from turnkeep_server.base.errors import Refusal, SetupError
from turnkeep_server.core.rules.summaries import heads, tallies
from turnkeep_server.engine import quotas
from turnkeep_server.sessions import streams

SERVING = health_pb2.HealthCheckResponse.SERVING
NOT_SERVING = health_pb2.HealthCheckResponse.NOT_SERVING
SETTINGS, PING, GOAWAY = 4, 6, 7


def frame(kind, payload=b""):
    return len(payload).to_bytes(3) + bytes([kind]) + bytes(5) + payload


async def test_a_draining_server_is_alive_but_not_ready(serve, model):
    server = await serve(drain=30)
    health = health_pb2_grpc.HealthStub(server.api.channel)

    async def statuses():
        names = ("", "turnkeep.v1.AgentRuntimeService", "liveness")
        checks = [health.Check(health_pb2.HealthCheckRequest(service=name)) for name in names]
        return [(await check).status for check in checks]

    assert await statuses() == [SERVING] * 3
    model.script(Say(gate := Gate(), "done"))
    running = server.api.Run(task="hi")
    await gate.reached()
    readiness = health.Watch(health_pb2.HealthCheckRequest())
    await readiness.read()
    stopping = asyncio.create_task(server.stop())
    await readiness.read()
    readiness.cancel()
    assert await statuses() == [NOT_SERVING, NOT_SERVING, SERVING]
    gate.open()
    assert (await running).result.output == "done"
    await stopping


async def test_a_second_server_cannot_share_the_port(serve, server, tmp_path):
    with pytest.raises(SetupError, match="the port is in use"):
        await serve(listen=server.address, store=f"sqlite:///{tmp_path}/other.db")


@pytest.mark.parametrize(("seconds", "answer"), [(10, PING), (0, GOAWAY)])
async def test_a_client_may_ping_every_10_seconds_but_not_flood(
    serve, monkeypatch, seconds, answer
):
    """Runs 100 times as fast, in bare HTTP/2, since gRPC's client pings once a second at most."""
    faster = [(k, v // 100 if "min_ping_interval" in k else v) for k, v in api_server._OPTIONS]
    monkeypatch.setattr(api_server, "_OPTIONS", faster)
    reader, writer = await asyncio.open_connection(*(await serve()).address.split(":"))

    async def ping():
        writer.write(frame(PING, b"a client"))
        while True:
            header = await reader.readexactly(9)
            payload = await reader.readexactly(int.from_bytes(header[:3]))
            if payload == b"a client" or payload.endswith(b"too_many_pings"):
                return header[3]

    with contextlib.closing(writer):
        writer.write(b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n" + frame(SETTINGS))
        for _ in range(8):  # gRPC forgives the first few.
            if (last := await ping()) == GOAWAY:
                break
            await asyncio.sleep(seconds / 100)
    assert last == answer


async def test_a_quiet_stream_gets_heartbeats_that_leave_its_cursor_alone(
    serve, model, monkeypatch
):
    monkeypatch.setattr(streams, "HEARTBEAT_SECONDS", 0.05)
    api = (await serve()).api
    model.script(Say(calls=[Use("add")]))
    stream = api.RunStream(task="hi", config={"client_tools": [tool()]}, skip_deltas=True)
    last = (await read_until(stream, "state_changed"))[-1]
    watch = api.Watch(session_id=last.session_id, after_sequence=last.sequence)
    for beat in [await each.read() for each in (stream, stream, watch, watch)]:
        assert kinds([beat.event]) == ["heartbeat"]
        assert (beat.event.sequence, beat.cursor) == (0, last.sequence)
    assert "heartbeat" not in kinds(await api.log(last.session_id))


async def test_run_sends_no_headers_before_its_result(api, model):
    model.script(Say("so far", gate := Gate()))
    call = api.Run(task="hi")
    headers = asyncio.ensure_future(call.initial_metadata())
    await gate.reached()
    await api.ListSessions()
    assert not headers.done()
    gate.open()
    await asyncio.gather(call, headers)


async def test_a_session_from_a_newer_server_is_left_alone(serve, monkeypatch):
    newer = await serve()
    with monkeypatch.context() as patch:
        patch.setattr(heads, "format_for", lambda _: 99)
        session_id = (await newer.api.run()).session_id
    await newer.stop()
    api = (await serve()).api
    for call in (api.status, lambda each: api.run(session_id=each)):
        with refused("UNAVAILABLE", "SESSION_TOO_NEW"):
            await call(session_id)
    assert (await api.run()).state == v1.AGENT_STATE_COMPLETED


async def limit_pages(server, pages):
    writer = server.parts.store._writer
    await writer.submit(lambda db: db.execute(f"PRAGMA max_page_count = {pages}").fetchall())


async def test_a_full_disk_refuses_the_call_and_changes_nothing(server):
    api = server.api
    session_id = (await api.run()).session_id
    before = await api.log(session_id)
    await limit_pages(server, 200)
    for target in ({"session_id": session_id}, {"session_key": "new"}):
        with refused("RESOURCE_EXHAUSTED", "STORE_FULL"):
            await api.run("x" * 1_000_000, **target)
    assert await api.log(session_id) == before
    assert len((await api.ListSessions()).sessions) == 1
    await limit_pages(server, 1_000_000)
    assert (await api.run("again", session_id=session_id)).output == "echo: again"


async def test_a_release_on_a_full_disk_takes_its_turns_off_the_counts(server, model, monkeypatch):
    api, store = server.api, server.parts.store
    model.script(Say(calls=[Use("lookup")]))
    session_id = (await api.run(config={"client_tools": [tool("lookup")]})).session_id
    await api.SendMessage(session_id=session_id, message="queued")

    async def counts():
        return [await store.tally(name, None) for name in (quotas.QUEUED, tallies.WAITING)]

    async def full(_):
        raise Refusal(v1.ERROR_REASON_STORE_FULL, "the disk is full")

    assert await counts() == [1, 1]
    monkeypatch.setattr(store, "commit", full)
    assert (await api.ReleaseSession(session_id=session_id)).released
    assert await counts() == [0, 0]


async def test_a_reply_that_does_not_fit_is_kept_until_there_is_room(server, model, monkeypatch):
    store, failed = server.parts.store, asyncio.Event()
    commit = store.commit

    async def watched_commit(change):
        try:
            await commit(change)
        except Exception:
            failed.set()
            raise

    monkeypatch.setattr(store, "commit", watched_commit)
    await limit_pages(server, 200)
    model.script(Say("x" * 250_000))
    stream = server.api.RunStream(task="hi", skip_deltas=True)
    await failed.wait()
    await limit_pages(server, 1_000_000)
    assert len((await read_all(stream))[-1].turn_finished.result.output) == 250_000
    assert len(model.requests) == 1
