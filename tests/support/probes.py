"""Ways to see what a server is doing."""

import asyncio
import re
from pathlib import Path

from grpc_health.v1 import health_pb2, health_pb2_grpc

from tests.support.scripted import Gate, Say

SERVING = health_pb2.HealthCheckResponse.SERVING


async def mid_reply(server, model, *later_replies, rest=(" rest",), **fields):
    """Starts a turn on that server. Gives its session's id, and the gate that holds its reply."""
    model.script(Say("first", gate := Gate(), *rest), *later_replies)
    stream = server.api.RunStream(task="hi", **fields)
    while not (event := (await stream.read()).event).HasField("delta"):
        pass
    stream.cancel()
    return event.session_id, gate


async def health_becomes(server, serving, service=""):
    stub = health_pb2_grpc.HealthStub(server.api.channel)
    call = stub.Watch(health_pb2.HealthCheckRequest(service=service), timeout=30)
    while ((await call.read()).status == SERVING) != serving:
        pass
    call.cancel()


async def next_event(api, result):
    """Waits for the first event that the result does not take in."""
    call = api.Watch(session_id=result.session_id, after_sequence=result.last_sequence, timeout=60)
    while (await call.read()).event.HasField("heartbeat"):
        pass
    call.cancel()


async def eventually(probe):
    """Polls, for what no event announces."""
    async with asyncio.timeout(30):
        while not await probe():  # noqa: ASYNC110
            await asyncio.sleep(0.02)


def name_of(server):
    return server.parts.store.replica


def callers(model):
    """The API key of each model call so far."""
    return [each.headers["Authorization"].removeprefix("Bearer ") for each in model.requests]


async def waits_for(api, session_id, reason):
    async def says_so():
        return (await api.status(session_id)).wait_reason == reason

    await eventually(says_so)


def peak_mib(server):
    status = Path(f"/proc/{server.process.pid}/status").read_text()
    return int(re.search(r"VmHWM:\s+(\d+)", status)[1]) // 1024
