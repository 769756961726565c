import asyncio
import os
import sys

import grpc
import pytest
from grpc_health.v1 import health_pb2, health_pb2_grpc
from grpc_reflection.v1alpha import reflection_pb2, reflection_pb2_grpc

from tests.support import tenants
from tests.support.calls import Api, refused
from tests.support.certificates import MUTUAL, Pair
from tests.support.scripted import Gate, Say
from tests.support.servers import MODEL, PYTHONPATH
from turnkeep_server.api import listening
from turnkeep_server.app.serving import serving
from turnkeep_server.base.errors import SetupError
from turnkeep_server.config.load import load_config
from turnkeep_server.config.owners import limits_of

TOKEN = '[[auth.tokens]]\nname = "a"\ntoken_env = "A"\nowner = "acme"\nscopes = ["run"]\n'
JWT = '[auth.jwt]\njwks_url = "https://id.example/jwks"\nissuer = "i"\naudience = "a"\n'
SECRET = "a-secret-long-enough"


async def health(channel, service=""):
    request = health_pb2.HealthCheckRequest(service=service)
    response = await health_pb2_grpc.HealthStub(channel).Check(request)
    return response.status == response.SERVING


@pytest.mark.parametrize(
    ("toml", "message"),
    [
        ("[auth]", "auth: needs tokens or jwt"),
        ("[auth]\ntokens = []", "auth: needs tokens or jwt"),
        ("[auht]", "the nearest known one is auth"),
        (TOKEN + TOKEN, r"tokens\[1\].name: two tokens are named"),
        (TOKEN.replace('["run"]', "[]"), "scopes: is empty"),
        (
            TOKEN.replace('"run"', '"write"'),
            "must be one of read, run, approve, work, manage, admin",
        ),
        (TOKEN.replace('"acme"', '""'), "owner: must be 1 to 128"),
        (TOKEN.replace('token_env = "A"', f'token = "{SECRET}"'), "secrets are named"),
        (TOKEN.replace('"A"', f'"{SECRET}"'), "must be the name of an environment variable"),
        (JWT.replace("https", "http"), "jwks_url: must be an https"),
        (JWT.replace("id.example", "[x"), "jwks_url: must be an https"),
        (JWT.replace('audience = "a"', ""), "audience"),
        (JWT.replace('"i"', '""'), "issuer: must not be empty"),
        ('[owners.acme]\nallow = ["main:*"]', r"allow\[0\]: 'main:\*' is not agent:ID"),
        ('[owners.acme]\nallow = ["tool:backend:codex"]', "is not agent:ID"),
        ('[server]\ntls = { cert = "a" }', "server.tls: .*key"),
        ('[server]\nhealth_listen = "8080"', "health_listen: '8080' is not HOST:PORT"),
        ("[limits]\nrequests_per_second = 0", "requests_per_second"),
    ],
)
def test_a_bad_file_is_refused(config_file, toml, message):
    with pytest.raises(SetupError, match=message) as caught:
        load_config({}, config_file(toml))
    assert SECRET not in str(caught.value)


async def test_a_bad_secret_stops_start_up(serve):
    two = TOKEN + TOKEN.replace('"a"', '"b"').replace('"A"', '"B"')
    for value, message in (" ", "is not set"), (f"Bearer {SECRET}", "no spaces"), (SECRET, "same"):
        with pytest.raises(SetupError, match=f"the variable B .*{message}") as caught:
            await serve(two, environ={"A": SECRET, "B": value})
        assert SECRET not in str(caught.value)


async def test_the_header_is_read_as_people_send_it(serve):
    api = (await serve(TOKEN, environ={"A": f"{SECRET}\r\n"})).api
    await api.ListAgents(metadata=[("authorization", f"bearer  {SECRET}")])
    for value in (SECRET, f"Basic {SECRET}", "Bearer"):
        with refused("UNAUTHENTICATED", "TOKEN_MISSING"):
            await api.ListAgents(metadata=[("authorization", value)])
    with refused("UNAUTHENTICATED", "TOKEN_INVALID"):
        await api.ListAgents(metadata=[("authorization", f"Bearer {SECRET}")] * 2)


async def test_auth_lifts_the_rule_of_loopback_only(serve, guarded, monkeypatch):
    asked = []
    monkeypatch.setattr(
        listening, "check_address", lambda _, loopback_only: asked.append(loopback_only)
    )
    await (await serve()).stop()
    await guarded()
    assert asked == [True, False]


def test_auth_brings_limits_that_keep_one_owner_from_taking_the_server(config_file):
    with_auth, without = (limits_of(load_config({}, config_file(t)), "acme") for t in (TOKEN, ""))
    assert (with_auth.max_running_turns, with_auth.max_open_streams) == (256, 10_000)
    assert (without.max_running_turns, without.max_open_streams) == (None, None)


async def test_health_needs_no_token_and_reflection_takes_any(guarded):
    channel = (await guarded()).api.channel
    assert await health(channel)
    assert await health(channel, "liveness")
    reflect = reflection_pb2_grpc.ServerReflectionStub(channel).ServerReflectionInfo
    asking = [reflection_pb2.ServerReflectionRequest(list_services="")]
    with refused("UNAUTHENTICATED", "TOKEN_MISSING"):
        await reflect(iter([])).read()
    metadata = [("authorization", f"Bearer {tenants.ENVIRON['T_acme_work']}")]
    (listed,) = [each async for each in reflect(iter(asking), metadata=metadata)]
    assert "turnkeep.v1.AgentRuntimeService" in str(listed)


async def test_the_health_port_is_plaintext_and_serves_nothing_else(model, config_file, tmp_path):
    (tmp_path / "ca.crt").write_bytes(Pair("server").install(tmp_path).cert)
    path = config_file(f'{MUTUAL}\nhealth_listen = "127.0.0.1:0"\n[store]\nurl = "sqlite:///a.db"')
    async with serving(
        load_config({}, path, listen="127.0.0.1:0", model=MODEL), model.environ
    ) as server:
        api = Api(server.health_address)
        async with api.channel:
            assert await health(api.channel)
            with pytest.raises(grpc.aio.AioRpcError, match="UNIMPLEMENTED"):
                await api.ListAgents()


async def test_the_health_port_stays_live_through_a_drain(model, config_file, postgres):
    path = config_file('[server]\nhealth_listen = "127.0.0.1:0"')
    config = load_config({}, path, listen="127.0.0.1:0", model=MODEL, store=postgres.new_database())
    running = serving(config, model.environ)
    server = await running.__aenter__()
    api, probes = Api(server.address), Api(server.health_address)
    async with api.channel, probes.channel:
        model.script(Say(gate := Gate(), "done"))
        await api.Start(task="hi")
        await gate.reached()
        draining = asyncio.create_task(running.__aexit__(None, None, None))
        try:
            while api.channel.get_state() == grpc.ChannelConnectivity.READY:
                await api.channel.wait_for_state_change(grpc.ChannelConnectivity.READY)
            assert await health(probes.channel, "liveness")
            assert not await health(probes.channel)
        finally:
            gate.open()
            await draining


async def test_run_needs_none_of_the_secrets_and_files_of_a_guarded_server(model, config_file):
    path = config_file(
        f'{MUTUAL}\nhealth_listen = "127.0.0.1:{model.url.rpartition(":")[2]}"\n{TOKEN}'
    )
    process = await asyncio.create_subprocess_exec(
        *(sys.executable, "-m", "turnkeep_server.cli", "run", "hi"),
        *("--config", path, "--model", MODEL),
        cwd=path.parent,
        env={"PATH": os.environ["PATH"], "PYTHONPATH": PYTHONPATH} | model.environ,
        stdout=asyncio.subprocess.PIPE,
    )
    assert ((await process.communicate())[0], process.returncode) == (b"echo: hi\n", 0)
