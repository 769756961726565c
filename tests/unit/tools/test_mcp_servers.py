"""Against real servers: the reference ones from npm, and one built on the `mcp` package."""

import asyncio
import contextlib
import json
import os
import shutil
from pathlib import Path

import pytest
from aiohttp import web
from mcp.server.mcpserver import Context, MCPServer
from PIL import Image

from tests.support.mcp_servers import over_http
from tests.support.outside import TOOLS, missing
from tests.unit.tools.calling import call, names, until
from turnkeep import v1
from turnkeep_server.schemas.checks import check_schema
from turnkeep_server.tools.mcp import http
from turnkeep_server.tools.toolbox import ToolsUnavailable


def npm_server(name):
    path = TOOLS / "mcp/node_modules/@modelcontextprotocol" / name / "dist/index.js"
    if not path.exists() or not shutil.which("node"):
        missing(f"node, or {name} in {TOOLS}, is not installed; .ci/run installs it")
    return str(path)


class EverythingOverHttp:
    """Started again, it has the same port."""

    port = 0
    process = None

    async def start(self):
        self.process = await asyncio.create_subprocess_exec(
            *("node", "--require", Path(__file__).parent / "npm/loopback.cjs"),
            *(npm_server("server-everything"), "streamableHttp"),
            env={"PATH": os.environ["PATH"], "PORT": str(self.port)},
            stdout=asyncio.subprocess.PIPE,
        )
        self.port = int((await self.says(b"port ")).split()[1])
        self.toml = f'[mcp.all]\nurl = "http://127.0.0.1:{self.port}/mcp"\n'

    async def says(self, start):
        async for line in self.process.stdout:
            if line.startswith(start):
                return line
        raise AssertionError("the server exited")

    async def kill(self):
        if self.process and self.process.returncode is None:
            self.process.kill()
            await self.process.communicate()


@pytest.fixture
async def remote():
    server = EverythingOverHttp()
    try:
        await server.start()
        yield server
    finally:
        await server.kill()


def everything_over_stdio():
    return f"[mcp.all]\ncommand = {json.dumps(['node', npm_server('server-everything')])}\n"


async def check_everything(box):
    tools = {tool.name: tool for tool in await box.offered(["all.*"])}
    assert json.loads(tools["all.get-sum"].schema_json)["required"] == ["a", "b"]
    for tool in tools.values():
        assert tool.description
        await check_schema(tool.schema_json, tool.name, for_arguments=True)

    echoes = await asyncio.gather(*(call(box, "all.echo", message=f"é{i}") for i in range(20)))
    assert [each.content for each in echoes] == [f"Echo: é{i}" for i in range(20)]
    assert (await call(box, "all.echo", message="x" * 2**21)).content == "Echo: " + "x" * 2**21
    [image] = (await call(box, "all.get-tiny-image")).attachments
    assert (image.media_type, image.data[1:4]) == ("image/png", b"PNG")
    weather = await call(box, "all.get-structured-content", location="Chicago")
    assert set(json.loads(weather.content)) == {"temperature", "conditions", "humidity"}
    assert "](demo://" in (await call(box, "all.get-resource-links", count=2)).content
    for kind in ("Text", "Blob"):
        resource = await call(box, "all.get-resource-reference", resourceType=kind, resourceId=1)
        assert "Resource 1: This is a" in resource.content
    refused = await call(box, "all.get-sum", a="one")
    assert (refused.is_error, refused.outcome) == (True, v1.TOOL_OUTCOME_RETURNED)
    assert await box.check() == {"all": ""}


async def test_everything_over_stdio(toolbox):
    await check_everything(await toolbox(everything_over_stdio()))


async def test_everything_over_http(remote, toolbox):
    box = await toolbox(remote.toml)
    await check_everything(box)
    await box.close()
    await remote.says(b"Received session termination request")


async def test_a_process_sees_only_what_the_operator_passed(toolbox, monkeypatch):
    monkeypatch.setenv("USER", "from-the-process")
    box = await toolbox(
        everything_over_stdio() + 'pass_env = ["KB_TOKEN"]\nenv = { MODE = "test" }',
        environ={"KB_TOKEN": "kb", "OPENAI_API_KEY": "sk-1", "DATABASE_URL": "postgresql://db"},
    )
    seen = json.loads((await call(box, "all.get-env")).content)
    assert seen == {"PATH": os.environ["PATH"], "KB_TOKEN": "kb", "MODE": "test"}


async def test_the_filesystem_server_works_from_the_files_folder(toolbox, tmp_path):
    (folder := tmp_path / "notes").mkdir()
    Image.new("RGB", (2, 2)).save(folder / "photo.png", "JPEG")
    command = ["node", npm_server("server-filesystem"), "notes"]
    box = await toolbox(f"[mcp.files]\ncommand = {json.dumps(command)}")
    await call(box, "files.write_file", path=str(folder / "é.txt"), content="one\ntwo")
    assert (folder / "é.txt").read_text() == "one\ntwo"
    read = await call(box, "files.read_text_file", path=str(folder / "é.txt"))
    assert read.content == "one\ntwo"
    photo = await call(box, "files.read_media_file", path=str(folder / "photo.png"))
    assert (photo.content, photo.attachments[0].media_type) == ("", "image/jpeg")
    assert (await call(box, "files.read_text_file", path=str(folder / "absent"))).is_error


@pytest.mark.slow
async def test_an_http_server_that_restarts_or_dies_is_rejoined(remote, toolbox):
    box = await toolbox(remote.toml)
    before = await box.offered(["all.echo"])
    await remote.kill()
    await remote.start()
    assert (await call(box, "all.echo", message="again")).content == "Echo: again"

    slow = asyncio.create_task(call(box, "all.trigger-long-running-operation", duration=100))
    await call(box, "all.echo", message="sent after the slow one")
    await remote.kill()
    assert (await slow).outcome == v1.TOOL_OUTCOME_UNKNOWN
    assert (await call(box, "all.echo", message="")).outcome == v1.TOOL_OUTCOME_NOT_RUN
    with pytest.raises(ToolsUnavailable, match="cannot connect"):
        await box.offered(["all.*"])
    await remote.start()
    assert await box.offered(["all.echo"]) == before


async def test_the_newest_protocol_with_headers_changes_and_cancellation(toolbox):
    server, began, ended = MCPServer("new"), asyncio.Event(), asyncio.Event()

    @server.tool()
    async def headers(context: Context) -> str:
        return json.dumps(dict(context.headers))

    @server.tool()
    async def grow(context: Context) -> None:
        server.add_tool(headers, name="grown")
        await context.notify_tools_changed()

    @server.tool()
    async def hang() -> None:
        began.set()
        try:
            await asyncio.Event().wait()
        finally:
            ended.set()

    async with over_http(server) as toml:
        toml += 'headers = { x-team = "shop" }\nheaders_env = { authorization = "KB" }'
        box = await toolbox(toml, environ={"KB": "Bearer abcdefgh\n"})
        async with contextlib.AsyncExitStack() as stack:
            stack.push_async_callback(box.close)
            sent = json.loads((await call(box, "new.headers")).content)
            assert (sent["authorization"], sent["x-team"]) == ("Bearer abcdefgh", "shop")
            assert sent["mcp-protocol-version"] >= "2026-07-28"

            running = asyncio.create_task(call(box, "new.hang"))
            await began.wait()
            running.cancel()
            await ended.wait()

            assert await names(box, "new.grow*") == ["new.grow"]
            await call(box, "new.grow")
            async with asyncio.timeout(20):
                while "new.grown" not in await names(box, "new.*"):  # noqa: ASYNC110
                    await asyncio.sleep(0.01)


async def test_http_failures_say_whether_the_call_may_have_run(toolbox, monkeypatch):
    monkeypatch.setattr(http, "NOTIFY_SECONDS", 0.5)
    calls, hung, statuses = [], [], {"initialize": 401}

    async def answer(request):
        message = await request.json()
        method = message["method"]
        if method == "tools/call":
            calls.append(message)
            if (status := message["params"]["arguments"]["status"]) == "cut":
                request.transport.abort()
                return web.Response()
            if status == "hang":
                await until(lambda: hung)
                status = 200
        elif method == "notifications/cancelled":  # A server that stalls must not block others.
            await until(lambda: len(calls) > 6)
            status = 202
        else:
            status = statuses.get(method, 200 if "id" in message else 202)
        if status != 200 or method == "server/discover":
            return web.Response(status=404 if status == 200 else status, text="secret")
        result = {
            "initialize": {
                "protocolVersion": "2025-06-18",
                "capabilities": {},
                "serverInfo": {"name": "faulty", "version": "1"},
            },
            "tools/list": {"tools": []},
            "tools/call": {"content": [{"type": "text", "text": "a\ud83d"}]},
        }[method]
        return web.json_response({"jsonrpc": "2.0", "id": message["id"], "result": result})

    app = web.Application()
    app.router.add_post("/mcp", answer)
    runner = web.AppRunner(app, shutdown_timeout=0.1)
    await runner.setup()
    try:
        await web.TCPSite(runner, "127.0.0.1", 0).start()
        box = await toolbox(f'[mcp.kb]\nurl = "http://127.0.0.1:{runner.addresses[0][1]}/mcp"')
        assert (await box.check())["kb"].endswith("it answered HTTP 401: check its headers")
        statuses.clear()
        bystander = asyncio.create_task(call(box, "kb.t", status="hang"))
        await until(lambda: calls)
        assert (await call(box, "kb.t", status=429)).outcome == v1.TOOL_OUTCOME_NOT_RUN
        assert (await call(box, "kb.t", status=502)).outcome == v1.TOOL_OUTCOME_UNKNOWN
        assert (await call(box, "kb.t", status="cut")).outcome == v1.TOOL_OUTCOME_UNKNOWN
        hung.append(True)
        assert (await bystander).content == "a\ufffd"
        assert len(calls) == 4

        hung.clear()
        cancelled = asyncio.create_task(call(box, "kb.t", status="hang"))
        await until(lambda: len(calls) == 5)
        cancelled.cancel()
        await asyncio.wait([cancelled])
        async with asyncio.timeout(20):
            assert not (await call(box, "kb.t", status=200)).is_error
    finally:
        await runner.cleanup()
