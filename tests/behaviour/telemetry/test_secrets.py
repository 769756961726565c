"""Every secret holds a marker. Outside parts echo theirs in errors, and none may get out."""

import json
import signal
import sys

import grpc
import pytest
from aiohttp import web

from tests.support.outside import ROOT
from tests.support.plans import plan, use
from tests.support.scripted import ErrorFrame, Fail, Say, Verbatim
from turnkeep import v1

MARKER = "MARKER"
SECRETS = {
    name: f"{name.lower()}-{MARKER}-0123456789abcdef"
    for name in (
        "OPENAI_API_KEY",
        "PROVIDER_HEADER",
        "MCP_HEADER",
        "MCP_SECRET",
        "CLI_KEY",
        "TOKEN",
    )
}
AUTHORIZED = [("authorization", f"Bearer {SECRETS['TOKEN']}")]
DIES_TELLING = "import os, sys; sys.exit('cannot use ' + os.environ['MCP_SECRET'])"


@pytest.fixture
async def telltale():
    """The URL of a server that refuses each request, quoting its headers."""

    async def refuse(request):
        text = f"bad headers: {dict(request.headers)}"
        error = {"jsonrpc": "2.0", "id": 1, "error": {"code": -32000, "message": text}}
        return web.json_response(error, status=400)

    app = web.Application()
    app.router.add_route("*", "/mcp", refuse)
    runner = web.AppRunner(app, access_log=None)
    await runner.setup()
    await web.TCPSite(runner, "127.0.0.1", 0).start()
    yield f"http://127.0.0.1:{runner.addresses[0][1]}/mcp"
    await runner.cleanup()


async def test_no_secret_reaches_a_log_span_event_or_status(
    collector, telltale, spawn, model, postgres
):
    password = f"password-{MARKER}"
    postgres.sql(f"CREATE ROLE marked LOGIN PASSWORD '{password}'")
    postgres.sql("CREATE DATABASE marked OWNER marked")
    store = f"postgresql://marked:{password}@127.0.0.1:{postgres.port}/marked"
    toml = f"""
        [server]
        data_dir = "data"
        [telemetry]
        capture_content = true
        [providers.openai]
        max_attempts = 2
        first_backoff = "1ms"
        headers_env = {{X-Secret = "PROVIDER_HEADER"}}
        [mcp.remote]
        url = "{telltale}"
        headers_env = {{X-Secret = "MCP_HEADER"}}
        [mcp.dying]
        command = {json.dumps([sys.executable, "-c", DIES_TELLING])}
        pass_env = ["MCP_SECRET"]
        [backends.claude-code]
        command = {json.dumps([sys.executable, str(ROOT / "tests/support/fake_cli.py")])}
        pass_env = ["CLI_KEY"]
        [owners.shop]
        allow = ["tool:*", "backend:*"]
        [[auth.tokens]]
        name = "test"
        token_env = "TOKEN"
        owner = "shop"
        scopes = ["run", "read"]
    """
    environ = SECRETS | collector.environ() | {"OTEL_BSP_SCHEDULE_DELAY": "20"}
    environ["OTEL_EXPORTER_OTLP_HEADERS"] = f"good=one-{MARKER},Authorization: Bearer {MARKER}"
    server = await spawn(toml, store=store, environ=environ, flags=["--log-level", "debug"])
    told, codes = [], []

    async def attempt(task="hi", metadata=AUTHORIZED, **config):
        try:
            config = v1.AgentConfig(**config)
            async for each in server.api.RunStream(task=task, config=config, metadata=metadata):
                told.append(str(each))
        except grpc.aio.AioRpcError as error:
            told.append(f"{error.details()} {tuple(error.trailing_metadata())}")
            codes.append(error.code().name)

    echo = f"bad key {SECRETS['OPENAI_API_KEY']} or header {SECRETS['PROVIDER_HEADER']}"
    model.script(Fail(401, echo), Say("half", ErrorFrame(500, echo)), Fail(503, echo))
    model.script(Verbatim(f"<html>{echo}".encode(), status=403))
    for _ in range(3):
        await attempt()
    await attempt(tools=["remote.*"])
    await attempt(tools=["dying.*"])
    tells = "say(os.environ['CLI_KEY']); sys.exit('bad login ' + os.environ['CLI_KEY'])"
    await attempt(plan(use("backend:claude-code", task=tells)), tools=["backend:claude-code"])
    await attempt(metadata=[("authorization", f"Bearer wrong-{MARKER}")])
    postgres.sql("ALTER ROLE marked PASSWORD 'changed'")
    postgres.sql("SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE usename = 'marked'")
    await attempt()
    await collector.wait_for("turnkeep.v1.AgentRuntimeService/RunStream", 8)
    await server.signal(signal.SIGTERM)
    with pytest.raises(RuntimeError, match="password authentication failed") as next_start:
        await spawn(store=store)

    said = {"callers": "\n".join(told), "log": "\n".join([*server.log, str(next_start.value)])}
    said["collector"] = collector.received.decode(errors="replace")
    assert codes == ["FAILED_PRECONDITION", "FAILED_PRECONDITION", "UNAUTHENTICATED", "UNAVAILABLE"]
    assert all("bad key" in text for text in said.values())
    assert "cannot use" in said["log"]
    assert "bad login" in said["callers"]
    assert "an OTLP header is left out" in said["log"]
    lines = [(to, line) for to, text in said.items() for line in text.splitlines()]
    assert [(to, line) for to, line in lines if MARKER in line] == []
