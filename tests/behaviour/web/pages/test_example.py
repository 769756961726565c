"""examples/chat, in Chromium."""

import asyncio
import json
import os
import shutil
import socket
import sys

import pytest

from tests.behaviour.web.pages.programs import bundle
from tests.support.outside import ROOT
from tests.support.scripted import Gate, Say, Use
from tests.support.servers import PYTHONPATH

pytestmark = pytest.mark.xdist_group("pages")

ENVIRON = {"BACKEND_TOKEN": "the-secret-of-the-examples-backend"}
BUILT = shutil.ignore_patterns("node_modules", "dist")
MARKUP = "<img src=x onerror=alert(1)> <b>bold</b>"


@pytest.fixture
async def example(project, spawn):
    """The server, and the page's address."""
    folder = shutil.copytree(ROOT / "examples/chat", project / "chat", ignore=BUILT)
    await bundle(project, folder / "chat.js", folder / "public/dist/chat.js")
    with socket.create_server(("127.0.0.1", 0)) as spare:  # The server must know the page's origin.
        port = spare.getsockname()[1]
        toml = (folder / "turnkeep.toml").read_text().replace(":8000", f":{port}")
        server = await spawn(toml.replace(":50080", ":0"), environ=ENVIRON)
    backend = await asyncio.create_subprocess_exec(
        *(sys.executable, folder / "backend.py", "--port", str(port)),
        *("--server", server.address, "--url", server.url),
        env={"PATH": os.environ["PATH"], "PYTHONPATH": PYTHONPATH} | ENVIRON,
        stdout=asyncio.subprocess.PIPE,
    )
    try:
        yield server, (await backend.stdout.readline()).split()[-1].decode()
    finally:
        backend.kill()
        await backend.wait()


async def test_the_page_keeps_its_conversation_as_text(example, in_chromium, model, tmp_path):
    server, url = example

    async def say(text):
        await in_chromium(
            f"await page.fill('input', {json.dumps(text)}); await page.click('#send')"
        )

    async def lines_with(text):
        await in_chromium(f"await page.locator('#log').getByText({json.dumps(text)}).waitFor()")
        return await in_chromium("return page.locator('#log > *').allTextContents()")

    model.script(
        Say(calls=[Use("ask_user", {"question": "On which continent?"})]),
        Say("The Danube, ", Gate()),
        Say("The Nile, the Congo and the Niger. ", MARKUP),
        Say("Once upon a time", Gate()),
    )
    await in_chromium(f"await page.goto('{url}')")
    await say("Name three rivers.")
    await lines_with("On which continent?")
    await say("<i>Africa</i>")
    lines = ["Name three rivers.", "On which continent?", "<i>Africa</i>"]
    assert await lines_with("Danube") == [*lines, "The Danube, "]

    await in_chromium("await page.reload()")
    assert await lines_with("Danube") == [*lines, "The Danube, "]
    await server.kill()
    await server.start()
    lines.append(f"The Nile, the Congo and the Niger. {MARKUP}")
    assert await lines_with("bold") == lines
    assert await in_chromium("return page.locator('#log p *').count()") == 0

    await say("Tell me a story.")
    await lines_with("Once upon")
    await in_chromium(f"await page.screenshot({{path: '{tmp_path}/chat.png'}})")
    await in_chromium("await page.click('#stop')")
    assert await lines_with("Stopped") == [
        *lines,
        "Tell me a story.",
        "Once upon a time",
        "Stopped",
    ]

    await in_chromium("await page.context().clearCookies(); await page.reload()")
    await say("I am new.")
    assert await lines_with("echo") == ["I am new.", "echo: I am new."]
