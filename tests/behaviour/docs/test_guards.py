"""The examples of docs/guides/guards.md, and those of users' own credentials."""

import re
import sys

import pytest

from tests.support.calls import tool
from tests.support.outside import ROOT
from tests.support.plans import Follower, ending, plan, use


def block(language, index=0, page="guards.md", heading="Guards"):
    text = (ROOT / "docs/guides" / page).read_text().partition(f"# {heading}\n")[2]
    return re.findall(rf"```{language}\n(.*?)```", text, re.S)[index]


@pytest.fixture(autouse=True)
def own_modules(model, monkeypatch):
    model.respond = Follower()
    monkeypatch.setattr(sys, "path", [*sys.path])
    yield
    for name in ("shop_guards", "accounts"):
        sys.modules.pop(name, None)


async def test_the_three_guards_hold_and_each_block_is_shown(serve, turnkeep, tmp_path):
    (tmp_path / "shop_guards.py").write_text(block("python"))
    server = await serve(block("toml"))
    assert (await server.api.run("Use 4242 4242 4242 4242.")).output == "echo: Use [card]."
    task = plan(use("refund", dollars=50), use("refund", dollars=51))
    waiting = await server.api.run(task, config={"client_tools": [tool("refund")]})
    assert (len(waiting.pending_tool_calls), len(waiting.pending_approvals)) == (1, 1)

    turnkeep.environ["TURNKEEP_SERVER"] = server.address
    source = block("python", 1).replace("127.0.0.1:50051", server.address)
    ended = await turnkeep.end(await turnkeep.start(source, program=["-c"]))
    assert ended.out == "the reply was blocked: we cannot promise that\n", ended.err
    ended = await turnkeep.end(await turnkeep.start("run", "guarantee"))
    assert (ended.status, ended.out) == (1, "")
    assert "[guard promises blocked the reply]" in ended.err and "cannot promise" in ended.err
    ended = await turnkeep.end(await turnkeep.start("approvals"))
    assert "a guard asks: refunds over $50 need a person" in ended.out


async def test_the_credentials_are_those_that_the_functions_return(serve, model, tmp_path):
    keys, headers = (
        ("models.md", "Each user's own key"),
        ("tools.md", "Each user's own credentials"),
    )
    vault = (
        "class vault:\n async def get(*path): return '-'.join(path) if 'ann' in path else None\n"
    )
    source = block("python", 0, *keys) + block("python", 0, *headers)
    (tmp_path / "accounts.py").write_text(re.sub("from shop import vault\n", vault, source))
    mcp = block("toml", 0, *headers).replace("https://crm.example", "http://127.0.0.1:1")
    api = (await serve(block("toml", 0, *keys) + mcp)).api
    assert ending(await api.run(user_id="ann")) == "COMPLETED"
    assert "Bearer default-ann-openai" in model.requests[-1].headers.values()
    result = await api.run(user_id="bob", config={"tools": ["crm.*"]})
    assert result.error.message.endswith("connect your CRM account in Settings")
