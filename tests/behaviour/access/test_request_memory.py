"""What requests may hold of the server's memory, and what waits meanwhile."""

import asyncio
import gc
import sys
import types

import grpc
import pytest
from grpc_health.v1 import health_pb2, health_pb2_grpc

from tests.support import tenants
from tests.support.calls import refused
from tests.support.outside import missing
from tests.support.probes import peak_mib
from turnkeep import v1
from turnkeep_server.api.access import lanes
from turnkeep_server.api.grpc import health
from turnkeep_server.base.limits import MIB

RUN = "/turnkeep.v1.AgentRuntimeService/Run"
HEALTH = "/grpc.health.v1.Health/Check"
REFLECTION = "/grpc.reflection.v1.ServerReflection/ServerReflectionInfo"
ACME = [("authorization", f"Bearer {tenants.ENVIRON['T_acme_all']}")]


@pytest.fixture
async def process(spawn):
    if sys.platform != "linux":
        missing("/proc, for a process's peak memory")
    return await spawn(tenants.TOML, environ=tenants.ENVIRON)


async def flood(server, path, count, **options):
    """The codes of that many requests of 30 MiB, sent at once."""
    body = v1.RunRequest(task="x" * 30 * MIB, session_id="ses_none").SerializeToString()
    calls = [server.api.channel.unary_unary(path)(body, **options) for _ in range(count)]
    return {(await call.code()).name for call in calls}


async def test_strangers_large_requests_take_little_memory(process):
    zipped = {"compression": grpc.Compression.Gzip}
    assert await flood(process, RUN, 12) == {"UNAUTHENTICATED"}
    assert await flood(process, RUN, 8, **zipped) == {"UNAUTHENTICATED"}
    assert await flood(process, REFLECTION, 12) == {"UNAUTHENTICATED"}
    assert await flood(process, "/no.Such/Method", 12) == {"UNIMPLEMENTED"}
    assert await flood(process, HEALTH, 12) == {"RESOURCE_EXHAUSTED"}
    assert await flood(process, HEALTH, 8, **zipped) == {"RESOURCE_EXHAUSTED"}
    assert peak_mib(process) < 300


async def test_an_owners_large_requests_wait_their_turn(process):
    assert await flood(process, RUN, 24, metadata=ACME) == {"NOT_FOUND"}
    assert peak_mib(process) < 600


async def test_no_call_leaves_its_request_to_the_collector(guarded):
    server = await guarded()
    acme, marked = tenants.tenant(server, "acme"), {"request_id": "marked"}
    session_id = (await acme.run()).session_id

    async def call_in_each_way():
        await acme.run(**marked)
        for call in (
            server.api.Run(task="no token"),
            acme.Run(task="other content", **marked),
            acme.Run(task="hi", config={"model": "not:allowed"}),
            acme.Run(task="hi", context_json="{"),
            acme.Run(task="hi", attachments=[{"media_type": "image/png", "data": b"no"}]),
            acme.RunStream(task="hi", session_id="ses_none"),
            acme.SubmitToolResult(session_id=session_id, results=[{"tool_call_id": "none"}]),
        ):
            assert await call.code() != grpc.StatusCode.OK
        await acme.ListSessions()

    gc.collect()
    gc.set_debug(gc.DEBUG_SAVEALL)
    try:
        await call_in_each_way()
        gc.collect()
        frames = [each.f_code for each in gc.garbage if isinstance(each, types.FrameType)]
    finally:
        gc.set_debug(0)
        gc.garbage.clear()
    assert [code.co_name for code in frames if "turnkeep_server" in code.co_filename] == []


async def stall(server, path, count, metadata=None):
    """Calls that never send their request."""
    calls = [server.api.channel.stream_unary(path)(metadata=metadata) for _ in range(count)]
    await asyncio.sleep(0)
    return calls


async def test_stalled_uploads_hold_up_no_other_owner_and_no_control_call(guarded):
    server = await guarded()
    acme = tenants.tenant(server, "acme")
    session_id = (await acme.run()).session_id
    stalled = await stall(server, RUN, lanes.MESSAGES.places + 1, ACME)
    assert (await tenants.tenant(server, "bolt").run()).output == "echo: hi"
    await acme.Interrupt(session_id=session_id)
    waiting = acme.Run(task="hi")
    for call in stalled:
        call.cancel()
    assert (await waiting).result.output == "echo: hi"


async def test_requests_that_never_arrive_are_ended_and_give_up_their_places(server, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(health, "ARRIVAL_SECONDS", 0.05)
        for call in await stall(server, HEALTH, 3):
            with refused("RESOURCE_EXHAUSTED", "RATE_LIMIT"):
                await call
    answer = await health_pb2_grpc.HealthStub(server.api.channel).Check(
        health_pb2.HealthCheckRequest()
    )
    assert answer.status == health_pb2.HealthCheckResponse.SERVING
