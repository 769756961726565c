import asyncio
import functools
import json
import shutil
import subprocess

import pytest

from tests.support.outside import missing


@pytest.fixture(scope="session")
def in_chromium(project):
    """Runs Playwright's JavaScript, which has `page`, and gives what that returns."""
    program = shutil.which("chromium") or missing("Chromium is not installed")
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen(
        ["node", "chromium.js", program], cwd=project, text=True, **pipes
    ) as node:

        def run(source):
            print(json.dumps(source), file=node.stdin, flush=True)
            return json.loads(node.stdout.readline())

        yield functools.partial(asyncio.to_thread, run)


class Page:
    """Each method is that of the page in Node, and gives what the page then shows."""

    def __init__(self, http, url):
        self._http, self._url = http, url

    def __getattr__(self, method):
        return functools.partial(self._call, method)

    async def _call(self, method, *arguments):
        response = await self._http.post(f"{self._url}/{method}", json=arguments)
        assert response.status == 200, await response.text()
        return await response.json()


@pytest.fixture(params=["ag-ui", "ai 6", "ai 7"])
def client(request):
    return request.param


@pytest.fixture
def open_page(puppets, http, client):
    """Opens a page that knows nothing but its chat's id, as after a refresh."""

    async def open_page(server, agent="default", chat="a chat/é", **options):
        url = f"{server.url}/{'ag-ui' if client == 'ag-ui' else 'ai-sdk'}/{agent}"
        response = await http.post(f"{puppets}/new/{client}", json=[url, chat, options])
        return Page(http, f"{puppets}/{await response.json()}")

    return open_page
