"""The TypeScript client's browser entry and `@connectrpc/connect-web`, in Chromium."""

import json

import pytest
from aiohttp import web as aiohttp_web
from aiohttp.test_utils import TestServer as Site

from tests.behaviour.web.pages.programs import bundle
from tests.support.plans import Follower, plan, use
from tests.support.scripted import Gate, Say

pytestmark = pytest.mark.xdist_group("pages")


@pytest.fixture
async def origin(project, in_chromium):
    """Opens a page of another origin than the server's, with transports.js as `script`."""
    await bundle(project, "transports.js", "site/script.js")
    (project / "site/index.html").write_text("<!doctype html>")
    app = aiohttp_web.Application()
    app.router.add_static("/", project / "site")
    async with Site(app) as site:
        url = f"http://127.0.0.1:{site.port}"
        await in_chromium(f"await page.goto('{url}/index.html')")
        await in_chromium("await page.evaluate(`import('/script.js').then(m => {script = m})`)")
        yield url


@pytest.fixture
def evaluate(in_chromium):
    return lambda source: in_chromium(f"return page.evaluate({json.dumps(source)})")


async def test_connect_and_grpc_web_work_in_json_and_binary(origin, serve_http, evaluate, model):
    model.respond = lambda sent: Say("ok") if len(sent.messages) > 1 else Follower()(sent)
    url = (await serve_http(http_origins=[origin])).url
    found = await evaluate(f"script.callEachWay('{url}', '{plan(use('where'))}')")
    expected = {
        "unary": "echo: é",
        "streamed": [True, "turnFinished"],
        "tool": True,
        "refused": ["InvalidArgument", "INVALID_FIELD", "task"],
        "refusedStream": ["NotFound", "SESSION_NOT_FOUND", ""],
    }
    assert found == [expected] * 4
    assert await evaluate(f"script.beBusy('{url}')") == ["Aborted", "SESSION_BUSY", ""]


async def test_an_unlisted_origin_reaches_nothing(origin, web, evaluate):
    assert await evaluate(f"script.callNobody('{web.url}')") == ["Unavailable", "UNSPECIFIED", ""]
    assert not (await web.api.ListSessions()).sessions


async def test_a_stream_outlives_silence_and_a_kill(origin, spawn, in_chromium, evaluate, model):
    toml = f'[server]\nhttp_origins = ["{origin}"]\n'
    server = await spawn(toml, flags=["--http", "127.0.0.1:0"])
    model.script(Say("Thé ", gate := Gate(), "draft", Gate()), Say("Thé answer."))
    await evaluate(f"void (reading = script.read('{server.url}', 'hi', {{silenceMs: 200}}))")
    await in_chromium("await page.waitForFunction(`text === 'Thé '`)")
    await in_chromium("await page.waitForRequest(/RunStream/)")  # It has rejoined.
    gate.open()
    await in_chromium("await page.waitForFunction(`text === 'Thé draft'`)")
    await server.restart()
    assert await evaluate("reading") == "Thé answer."
    assert len((await server.api.ListTurns()).turns) == 1
