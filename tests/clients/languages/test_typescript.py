"""The examples in the TypeScript client's README, compiled and run."""

import asyncio
import re
from pathlib import Path

import pytest

from tests.clients.languages.programs import built, running
from tests.clients.languages.typescript_driver import TSC
from tests.support.outside import ROOT
from tests.support.scripted import Say, Use

pytestmark = [pytest.mark.timeout(900), pytest.mark.xdist_group("typescript")]

README = (ROOT / "clients/typescript/README.md").read_text()
EXAMPLES = re.findall(r"```ts\n(.*?)```", README, re.DOTALL)
ARGUMENTS = {"refund": {"order": 7}, "today": {}}


@pytest.fixture
def project(builds):
    return Path(built("typescript", builds).example[-1]).parent


@pytest.mark.parametrize("number", range(len(EXAMPLES)))
async def test_the_readmes_example_runs(project, serve, model, number):
    def respond(received):
        if len(received.messages) == 1 and received.tools:
            return Say(calls=[Use(name, ARGUMENTS[name]) for name in received.tools])
        return Say("An answer.")

    model.respond = respond
    source = project / f"readme{number}.ts"
    server = await serve(http_listen="127.0.0.1:0")
    text = EXAMPLES[number].replace("127.0.0.1:50051", server.address)
    source.write_text(text.replace("http://127.0.0.1:50080", server.url))
    compiler = await asyncio.create_subprocess_exec(*TSC, source.name, cwd=project)
    assert await compiler.wait() == 0
    async with running(["node", source.with_suffix(".js")]) as program:
        assert await program.process.stdout.read() == b"An answer.\n"
        assert await program.process.wait() == 0
    (session,) = (await server.api.ListSessions()).sessions
    result = await server.api.wait(session.session_id)
    assert [each.is_error for each in result.tool_results] == [False] * text.count("tool({")
