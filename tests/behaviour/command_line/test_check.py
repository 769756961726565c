import contextlib
import json
import socket
import sqlite3
import sys

import pytest
from aiohttp import web
from aiohttp.test_utils import TestServer

from tests.support.clis import make_repository
from tests.support.fake_backend import ENVIRON, section
from turnkeep_server.checkup.providers import check_figures, check_provider
from turnkeep_server.checkup.store import check_store
from turnkeep_server.config.providers import ProviderConfig
from turnkeep_server.models.figures import Figures

KEY = "a-secret-key"
LISTS = {"/v1/models": 401, "/v1beta/models": 400}  # Each with its answer to a bad key.
MCP = """
import json, sys
for request in map(json.loads, sys.stdin):
    answer = {"error": {"code": -32601, "message": "no"}}
    if request["method"] == "initialize":
        info = {"capabilities": {"tools": {}}, "serverInfo": {"name": "kb", "version": "1"}}
        answer = {"result": info | {"protocolVersion": request["params"]["protocolVersion"]}}
    if request["method"] == "tools/list":
        answer = {"result": {"tools": [{"name": "find", "inputSchema": {"type": "object"}}]}}
    if "id" in request:
        print(json.dumps({"jsonrpc": "2.0", "id": request["id"]} | answer), flush=True)
"""


@pytest.fixture
async def provider():
    """The URL of a provider that only lists its models."""

    async def answer(request):
        if request.path not in LISTS:
            return web.Response(status=404)
        known = any(value.endswith(KEY) for value in request.headers.values())
        return web.json_response({}, status=200 if known else LISTS[request.path])

    app = web.Application()
    app.router.add_get("/{path:.*}", answer)
    async with TestServer(app) as server:
        yield str(server.make_url("")).rstrip("/")


@pytest.fixture
def unheard():
    with socket.socket() as bound:
        bound.bind(("127.0.0.1", 0))
        yield f"127.0.0.1:{bound.getsockname()[1]}"


@pytest.mark.parametrize(
    ("wire", "path"),
    [("openai", "/v1"), ("openai-responses", "/v1/"), ("anthropic", ""), ("gemini", "")],
)
async def test_a_providers_address_and_key_are_tried(provider, unheard, wire, path):
    async def status(url, key=KEY):
        section = ProviderConfig(format=wire, base_url=url, api_key_env="KEY")
        finding = await check_provider("p", section, {"KEY": key})
        assert KEY not in finding.detail
        return finding.status

    assert await status(provider + path) == "ok"
    assert await status(provider + path, "another-key") == "problem"
    assert await status(f"{provider}/gateway") == "unsure"
    assert await status(f"http://{unheard}?key={KEY}") == "problem"


@pytest.mark.parametrize(
    ("prefix", "path", "status", "words"),
    [
        ("openrouter", "/api/v1/key", 401, ""),  # Its list of models needs no key.
        ("xai", "/v1/models", 400, "Incorrect API key provided"),
        ("groq", "/openai/v1/models", 401, ""),
    ],
)
async def test_a_hosts_bad_key_is_a_problem(prefix, path, status, words):
    async def refuse(_):
        return web.json_response({"error": words}, status=status)

    app, name = web.Application(), prefix.upper()
    app.router.add_get(path, refuse)
    async with TestServer(app) as server:
        environ = {f"{name}_BASE_URL": str(server.make_url("")), f"{name}_API_KEY": KEY}
        finding = await check_provider(prefix, ProviderConfig(), environ)
    assert finding.status == "problem"
    assert finding.detail.endswith(f"check {name}_API_KEY")


async def test_a_models_price_and_window_are_shown():
    async def found(name, has_spend_limit):
        finding = await check_figures(name, Figures({}), has_spend_limit)
        return f"{finding.status}: {finding.detail}"

    assert await found("anthropic:claude-haiku-4-5", True) == (
        "ok: $1 in and $5 out for a million tokens; a window of 200,000 tokens"
    )
    assert (await found("openai:m", False)).startswith("ok: no price is known;")
    assert (await found("openai:m", True)).startswith("unsure: no price is known, so owners")
    assert (await found("ollama:m", False)).endswith("set context_windows")


async def test_each_thing_gets_a_line_and_a_problem_fails_the_check(
    turnkeep, provider, server, model
):
    make_repository(turnkeep.folder / "shop", {"a": "a"})
    turnkeep.environ |= ENVIRON | {"OPENAI_BASE_URL": f"{provider}/v1", "OPENAI_API_KEY": KEY}
    sound = f"""
        tools.refund.python = "shop:refund"
        mcp.kb.command = {json.dumps([sys.executable, "-c", MCP])}
        guards.orders = {{ python = "shop:refund", on = "input" }}
        workspaces.shop.git = "./shop"
        agents.support.tools = ["refund", "kb.find"]
        store.url = "{server.store_url}"
    """
    broken = """
        tools.gone.python = "shop:gone"
        mcp.gone.command = ["./gone"]
        workspaces.gone.git = "./gone"
        agents.gone.tools = ["gone"]
        backends.gone = { kind = "codex", command = ["./gone"] }
    """
    file = turnkeep.folder / "turnkeep.toml"
    file.write_text(sound + section())
    found = (await turnkeep("check", "--json")).objects
    assert {each["status"] for each in found} == {"ok"}
    subjects = {"config", "store", "provider openai", "tool refund", "mcp kb", "backend fake"}
    assert subjects | {"workspace shop", "agent support", "guard orders"} <= {
        each["subject"] for each in found
    }

    file.write_text(sound + broken + section())
    ended = await turnkeep("check")
    lines = ended.out.splitlines()
    problems = [line.split()[1:3] for line in lines if line.startswith("problem ")]
    assert problems == [
        [kind, "gone:"] for kind in ("tool", "mcp", "backend", "workspace", "agent")
    ]
    assert (ended.status, len(lines), model.requests) == (1, len(found) + 5, [])
    assert (await server.api.run()).output == "echo: hi"
    assert not (turnkeep.folder / "turnkeep-data").exists()


async def test_users_own_credentials_are_imported_and_not_tried(turnkeep, model):
    (turnkeep.folder / "turnkeep.toml").write_text("""
        providers.openai.api_key_from = "shop:refund"
        mcp.crm = { url = "http://127.0.0.1:1/mcp", headers_from = "shop:refund" }
        agents.support = { model = "openai:m", tools = ["crm.find"], require_approval = ["crm.*"] }
    """)
    found = {
        each["subject"]: each["status"] for each in (await turnkeep("check", "--json")).objects
    }
    statuses = [found[each] for each in ("provider openai", "mcp crm", "agent support")]
    assert (statuses, model.requests) == (["unsure", "unsure", "ok"], [])
    assert not (turnkeep.folder / "refunded").exists()


async def test_a_bad_file_is_a_problem(turnkeep):
    (turnkeep.folder / "turnkeep.toml").write_text("[server]\nlisen = 1")
    ended = await turnkeep("check")
    assert (ended.status, "server.lisen: unknown key" in ended.out) == (1, True)


async def test_a_sqlite_store_is_neither_made_nor_changed(serve, store_url, tmp_path):
    assert (await check_store(store_url)).status == "ok"
    assert not list(tmp_path.glob("turnkeep.db*"))
    await (await serve()).stop()
    before = {path: path.read_bytes() for path in tmp_path.glob("turnkeep.db*")}
    assert "up to date" in (await check_store(store_url)).detail
    assert {path: path.read_bytes() for path in tmp_path.glob("turnkeep.db*")} == before
    with contextlib.closing(sqlite3.connect(tmp_path / "turnkeep.db")) as db:
        db.execute("PRAGMA user_version = 999")
    assert "newer turnkeep" in (await check_store(store_url)).detail


async def test_a_postgresql_store_is_not_migrated(serve, postgres):
    url = postgres.new_database()
    assert "will make its schema" in (await check_store(url)).detail
    assert postgres.sql("SELECT to_regnamespace('turnkeep')", url) == ""
    await serve(store=url)
    assert "up to date" in (await check_store(url)).detail
    refused = await check_store(url.replace("test-password", "wrong-password"))
    assert (refused.status, "wrong-password" in refused.detail) == ("problem", False)
