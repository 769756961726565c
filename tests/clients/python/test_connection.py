"""Credentials and retries, against a servicer that answers as each test needs."""

import asyncio
import itertools
import shutil
import socket
import subprocess
import time

import grpc
import pytest
from google.rpc import code_pb2, error_details_pb2, status_pb2
from grpc_status import rpc_status

from tests.support.outside import missing
from turnkeep import v1
from turnkeep.client import CallError, Unavailable
from turnkeep.v1 import agent_runtime_pb2_grpc as service


class Flaky(service.AgentRuntimeServiceServicer):
    def __init__(self):
        self.failures = iter(())
        self.calls = []

    async def Start(self, request, context):
        self.calls.append((request, dict(context.invocation_metadata()), time.monotonic()))
        if status := next(self.failures, None):
            await context.abort_with_status(rpc_status.to_status(status))
        return v1.StartResponse(turn_id="t")


def status(code, *details):
    made = status_pb2.Status(code=code, message="the server's words")
    for detail in details:
        made.details.add().Pack(detail)
    return made


@pytest.fixture
async def listen():
    servers = []

    async def listen(credentials=None):
        server, flaky = grpc.aio.server(), Flaky()
        service.add_AgentRuntimeServiceServicer_to_server(flaky, server)
        if credentials:
            port = server.add_secure_port("127.0.0.1:0", credentials)
        else:
            port = server.add_insecure_port("127.0.0.1:0")
        flaky.address = f"127.0.0.1:{port}"
        await server.start()
        servers.append(server)
        return flaky

    yield listen
    for server in servers:
        await server.stop(None)


async def start(client, **options):
    return await client.call(client.stub.Start, v1.StartRequest(task="hi"), **options)


async def test_a_retry_waits_as_asked_and_keeps_its_request_id(listen, connect):
    flaky = await listen()
    retry = error_details_pb2.RetryInfo(retry_delay={"nanos": 300_000_000})
    flaky.failures = iter([status(code_pb2.UNAVAILABLE, retry)])
    assert (await start(connect(flaky.address, token="secret\n"))).turn_id == "t"
    (first, _, refused_at), (second, metadata, retried_at) = flaky.calls
    assert first.request_id == second.request_id != ""
    assert metadata["authorization"] == "Bearer secret"
    assert retried_at - refused_at >= 0.29


@pytest.mark.parametrize(("client", "call"), [({"retry_for": 0.2}, {}), ({}, {"timeout": 0.5})])
async def test_retries_are_bounded(listen, connect, client, call):
    flaky = await listen()
    info = error_details_pb2.ErrorInfo(domain="turnkeep", reason="ERROR_REASON_SERVER_DRAINING")
    flaky.failures = itertools.repeat(status(code_pb2.UNAVAILABLE, info))
    with pytest.raises(CallError) as raised:
        await start(connect(flaky.address, **client), **call)
    assert len(flaky.calls) < 15
    if client:
        assert isinstance(raised.value, Unavailable)
        assert raised.value.reason == v1.ERROR_REASON_SERVER_DRAINING


async def test_a_refusal_is_not_retried_and_may_have_a_reason_from_the_future(listen, connect):
    flaky = await listen()
    info = error_details_pb2.ErrorInfo(domain="turnkeep", reason="ERROR_REASON_NOT_INVENTED")
    flaky.failures = iter([status(code_pb2.UNAUTHENTICATED, info)])
    with pytest.raises(CallError, match="the server's words") as raised:
        await start(connect(flaky.address))
    assert raised.value.code is grpc.StatusCode.UNAUTHENTICATED
    assert raised.value.reason == v1.ERROR_REASON_UNSPECIFIED


async def test_no_server_at_all_fails_without_waiting_for_a_restart(connect):
    with socket.socket() as unheard:
        unheard.bind(("127.0.0.1", 0))
        client = connect(f"127.0.0.1:{unheard.getsockname()[1]}", retry_for=3600)
        errors = await asyncio.gather(
            client.run("hi"), client.stream("hi").result(), return_exceptions=True
        )
    assert [type(each) for each in errors] == [Unavailable, Unavailable]


async def test_tls_checks_the_server(listen, connect, tmp_path):
    if not shutil.which("openssl"):
        missing("openssl is not installed")
    command = (
        "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -keyout key -out crt"
        " -subj /CN=test -addext subjectAltName=IP:127.0.0.1"
    )
    await asyncio.to_thread(
        subprocess.run, command.split(), cwd=tmp_path, check=True, capture_output=True
    )
    key, certificate = (tmp_path / "key").read_bytes(), (tmp_path / "crt").read_bytes()
    flaky = await listen(grpc.ssl_server_credentials([(key, certificate)]))
    await start(connect(flaky.address, tls=grpc.ssl_channel_credentials(certificate)))
    with pytest.raises(Unavailable):
        await start(connect(flaky.address, tls=True, retry_for=0))
    assert len(flaky.calls) == 1


async def test_interceptors_see_calls_and_a_callers_channel_stays_open(listen, connect, flavour):
    flaky, seen = await listen(), []

    class Blocking(grpc.UnaryUnaryClientInterceptor):
        def intercept_unary_unary(self, proceed, details, request):
            seen.append(request.task)
            return proceed(details, request)

    class Awaiting(grpc.aio.UnaryUnaryClientInterceptor):
        async def intercept_unary_unary(self, proceed, details, request):
            seen.append(request.task)
            return await proceed(details, request)

    blocking = flavour == "sync"
    await start(connect(flaky.address, interceptors=[Blocking() if blocking else Awaiting()]))
    assert seen == ["hi"]

    channel = (grpc if blocking else grpc.aio).insecure_channel(flaky.address)
    for _ in range(2):
        async with connect(channel=channel) as client:
            await start(client)
    channel.close() if blocking else await channel.close()
    assert len(flaky.calls) == 3
