"""deploy/nginx.conf on Debian's nginx, in front of two replicas."""

import asyncio
import contextlib
import signal

import grpc
import pytest

from tests.support.nginx import nginx
from tests.support.scripted import Gate, Say
from turnkeep import v1
from turnkeep.client import AsyncClient, CallError


@pytest.fixture
def store_url(postgres):
    return postgres.new_database()


@pytest.fixture
def folder(tmp_path):
    return tmp_path / "nginx"


@contextlib.asynccontextmanager
async def behind_nginx(folder, replicas):
    """Gives its address and a client."""
    async with nginx(folder, *(replica.address for replica in replicas)) as address:
        tls = grpc.ssl_channel_credentials((folder / "tls.crt").read_bytes())
        async with AsyncClient(address, tls=tls) as client:
            await client.stub.ListAgents(v1.ListAgentsRequest(), wait_for_ready=True, timeout=60)
            yield address, client


@pytest.mark.parametrize("ending", [signal.SIGTERM, signal.SIGKILL], ids=["stopped", "killed"])
async def test_a_stream_is_rejoined_when_its_replica_goes(folder, spawn, model, ending):
    toml = 'server = { drain = "10ms", lease_seconds = 2 }'
    keys = ("first", "second")
    replicas = await asyncio.gather(*(spawn(toml, environ={"OPENAI_API_KEY": k}) for k in keys))
    model.script(Say("Half", Gate()), Say("Whole", " answer."))
    async with behind_nginx(folder, replicas) as (_, client), client.stream("hi") as turn:
        events = []
        async for event in turn:
            events.append(event)
            if event.delta.text == "Half":  # The model is held, so nginx has not buffered it.
                key = model.requests[0].headers["authorization"].removeprefix("Bearer ")
                await replicas[keys.index(key)].signal(ending)
        assert (await turn.result()).output == "Whole answer."
        stored = await replicas[1 - keys.index(key)].api.log(turn.session_id)
    seen = [event for event in events if event.sequence]
    assert seen == [event for event in stored if event.turn_id]
    assert "".join(event.delta.text for event in events) == "HalfWhole answer."


async def test_calls_spread_and_large_ones_and_errors_pass(folder, serve, model, turnkeep):
    replicas = [await serve(environ={"OPENAI_API_KEY": key}) for key in ("first", "second")]
    async with behind_nginx(folder, replicas) as (address, client):
        for task in ("small", "x" * 2_000_000):
            await client.call(client.stub.Run, v1.RunRequest(task=task, session_key="k"))
        assert len({request.headers["authorization"] for request in model.requests}) == 2
        with pytest.raises(CallError) as refusal:
            await client.run("hi", model="é" * 200)
        assert refusal.value.field == "config.model"
        listed = await turnkeep("sessions", "--server", address, "--ca-file", folder / "tls.crt")
        assert "completed" in listed.out
        await asyncio.gather(*(replica.stop() for replica in replicas))
        with pytest.raises(grpc.aio.AioRpcError) as failure:
            await client.stub.ListAgents(v1.ListAgentsRequest())
        assert failure.value.code() == grpc.StatusCode.UNAVAILABLE
