"""One end user cannot take what the owner's other users need."""

import asyncio

from tests.behaviour.guards import functions
from tests.behaviour.guards.sections import guard
from tests.support.calls import refused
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
