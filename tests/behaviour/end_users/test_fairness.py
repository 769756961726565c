"""One end user cannot take what the owner's other users need."""

import asyncio
import json
import socket

import grpc
import pytest

from tests.behaviour.guards import functions
from tests.behaviour.guards.sections import guard
from tests.support.calls import refused
from tests.support.probes import eventually
from tests.support.tenants import bearing, end_user, tenant
from turnkeep import v1
from turnkeep_server.api.access import lanes
from turnkeep_server.base.limits import MIB

SERVICE = "/turnkeep.v1.AgentRuntimeService"


async def minted(server, user_id):
    return (await tenant(server, "acme").CreateUserToken(user_id=user_id)).token


async def test_a_stream_cannot_keep_a_padded_request(guarded):
    server = await guarded()
    token = await minted(server, "ana")
    session_id = (await bearing(server, token).run()).session_id
    request = v1.WatchRequest(session_id=session_id, follow=True).SerializeToString()
    watch = server.api.channel.unary_stream(f"{SERVICE}/Watch")
    with refused("RESOURCE_EXHAUSTED", "TOO_LARGE"):  # A field may be repeated, and the last holds.
        await watch(request * 1000, metadata=[("authorization", f"Bearer {token}")]).read()


async def test_a_users_stalled_uploads_and_slow_requests_leave_room(guarded, monkeypatch):
    monkeypatch.setattr(lanes, "HANDLED_BYTES", 3 * MIB)
    functions.holding.clear()
    server = await guarded(
        "[limits]\nuser_requests_per_second = 1000\n" + guard("input", "slow", timeout="1h")
    )
    ana, bo = await end_user(server, "ana"), await end_user(server, "bo")
    headers = [("authorization", f"Bearer {await minted(server, 'cy')}")]
    held = [ana.Start(task="SLOW" + "x" * MIB) for _ in range(4)]
    for method in ("Run", "Status"):
        upload = server.api.channel.stream_unary(f"{SERVICE}/{method}")
        held += [upload(metadata=headers) for _ in range(lanes.USERS_LARGE.places)]
    await asyncio.to_thread(functions.holding.wait)
    async with asyncio.timeout(9):  # Sooner than a stalled upload is ended.
        for _ in range(2):
            started = await bo.Start(task="x" * MIB)
            await bo.status(started.session_id)
    for call in held:
        call.cancel()


async def test_a_users_bodies_that_wait_to_be_read_count_as_open_calls(guarded):
    server = await guarded("[limits]\nuser_max_open_calls = 1", http_listen="127.0.0.1:0")
    host, port = server.url.removeprefix("http://").split(":")
    head = (
        f"POST /v1/chat/completions HTTP/1.1\r\nhost: {host}:{port}\r\ncontent-length: 9\r\n"
        f"content-type: application/json\r\nauthorization: Bearer {await minted(server, 'ana')}"
    )
    connections = [await asyncio.open_connection(host, port) for _ in range(2)]
    for _, writer in connections:
        writer.write(f"{head}\r\n\r\n".encode())
    answers = [asyncio.create_task(reader.readline()) for reader, _ in connections]
    assert b" 429 " in await next(asyncio.as_completed(answers))
    for _, writer in connections:
        writer.close()
    await asyncio.gather(*answers)


@pytest.mark.parametrize("transport", ["grpc", "connect"])
async def test_answers_that_a_user_leaves_unread_are_limited(guarded, model, transport):
    limits = "[limits]\nuser_max_open_calls = 1\nuser_requests_per_second = 10000"
    server = await guarded(limits, http_listen="127.0.0.1:0")
    token, backend = await minted(server, "ana"), tenant(server, "acme")
    ana = bearing(server, token)
    history = [{"role": v1.ROLE_USER, "text": "\x01" * 250_000}] * 12  # As JSON, six times that.
    session_id = (await backend.CreateSession(user_id="ana", messages=history)).session.session_id
    options = [("grpc.http2.bdp_probe", 0), ("grpc.http2.lookahead_bytes", 1024)]
    sockets = []
    async with grpc.aio.insecure_channel(server.address, options) as channel:

        async def over_grpc():
            request = v1.ListEventsRequest(session_id=session_id).SerializeToString()
            ask = channel.unary_stream(f"{SERVICE}/ListEvents")
            sockets.append(call := ask(request, metadata=[("authorization", f"Bearer {token}")]))
            await call.initial_metadata()

        async def over_connect():
            host, port = server.url.removeprefix("http://").split(":")
            body = json.dumps({"sessionId": session_id})
            sockets.append(plain := socket.create_connection((host, port)))
            plain.sendall(
                f"POST {SERVICE}/ListEvents HTTP/1.1\r\nhost: {host}:{port}\r\n"
                f"content-type: application/json\r\nauthorization: Bearer {token}\r\n"
                f"content-length: {len(body)}\r\n\r\n{body}".encode()
            )
            assert await asyncio.to_thread(plain.recv, 12) == b"HTTP/1.1 200"

        for _ in range(4):
            await (over_grpc if transport == "grpc" else over_connect)()
        with refused("RESOURCE_EXHAUSTED", "STREAM_LIMIT"):
            await ana.ListSessions()
        assert not (await (await end_user(server, "bo")).ListSessions()).sessions
        for each in sockets:
            each.cancel() if transport == "grpc" else each.close()

    async def is_let_in():
        return await ana.ListSessions().code() == grpc.StatusCode.OK

    await eventually(is_let_in)
