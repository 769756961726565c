"""Which of an MCP server's tools are offered, and how its gates are held against them."""

import json
import sys

import pytest

from tests.support.calls import refused
from tests.support.mcp_servers import faulty
from tests.support.plans import Follower, ending, outcomes, plan, use
from tests.unit.tools.calling import call, names
from turnkeep import v1
from turnkeep_server.checkup.everything import check_up
from turnkeep_server.config.agents import agents_from
from turnkeep_server.config.load import load_config
from turnkeep_server.tools.mcp.connection import INSTRUCTIONS_CHARACTERS
from turnkeep_server.tools.toolbox import ToolsUnavailable

KB = {"tools": ["kb.*"]}
ONLY_THE_NEWEST = """
import json, sys
for line in sys.stdin:
    request = json.loads(line)
    common = {"resultType": "complete", "ttlMs": 0, "cacheScope": "private"}
    result = {
        "server/discover": {"supportedVersions": ["2026-07-28"], "capabilities": {"tools": {}}},
        "tools/list": {"tools": [{"name": "new", "inputSchema": {"type": "object"}}]},
    }.get(request["method"])
    answer = {"result": result | common} if result else {"error": {"code": -32601, "message": "?"}}
    print(json.dumps({"jsonrpc": "2.0", "id": request.get("id"), **answer}), flush=True)
"""


@pytest.fixture
def model(model):
    model.respond = Follower()
    return model


@pytest.fixture
def offer(tmp_path):
    return lambda *entries: (tmp_path / "tools.json").write_text(json.dumps(entries))


def problems(log):
    return "\n".join(entry.get("problem", "") for entry in log)


@pytest.mark.parametrize("entry", ["ec*", "echo", "kb.ec*", "kb.echo", "kb.*", "*"])
async def test_a_gate_holds_with_or_without_the_servers_name(serve, entry):
    api = (await serve(faulty() + f'require_approval = ["{entry}"]')).api
    assert ending(await api.run(plan(use("kb.echo")), config=KB)) == "WAITING_APPROVAL"


@pytest.mark.parametrize("entry", ["ehco", "kb.ehco", "other.echo", "kb__echo", "Echo", ""])
async def test_a_gate_that_matches_no_tool_keeps_the_server_from_use(serve, server_log, entry):
    api = (await serve(faulty() + f'require_approval = ["die", "{entry}"]')).api
    with refused("FAILED_PRECONDITION", "TOOLS_UNAVAILABLE") as caught:
        await api.run(plan(use("kb.echo")), config={"tools": ["*"]})
    said = f"'{entry}' in mcp.kb.require_approval matches none of its tools"
    assert said in caught.value.details()
    assert said in problems(server_log)


@pytest.mark.parametrize(
    "gate",
    ['require_approval = ["echo"]\n[agents.a]', '[agents.a]\nrequire_approval = ["kb.echo"]'],
)
async def test_a_gated_tool_that_is_renamed_does_not_run_ungated(serve, gate):
    api = (await serve(f'{faulty()}{gate}\ntools = ["kb.*"]')).api
    renamed = await api.run(plan(use("kb.grow")), config={"agent_id": "a"})
    assert ending(renamed) == "TOOLS_UNAVAILABLE"
    assert "require_approval matches none" in renamed.error.message
    with refused("FAILED_PRECONDITION", "TOOLS_UNAVAILABLE"):
        await api.run(plan(use("kb.grown")), config={"agent_id": "a"})


async def test_a_server_is_used_again_once_its_gate_matches(toolbox, offer):
    offer({"name": "read"})
    box = await toolbox(faulty() + 'require_approval = ["write"]')
    assert (await call(box, "kb.read")).outcome == v1.TOOL_OUTCOME_NOT_RUN
    offer({"name": "read"}, {"name": "write"})
    assert await box.check() == {"kb": ""}
    assert not (await call(box, "kb.read")).is_error


async def test_idempotent_takes_both_spellings_and_never_guesses(toolbox, offer, server_log):
    box = await toolbox(faulty() + 'idempotent = ["kb.echo", "hang", "raed"]')
    agents = agents_from(box._config, "m")
    assert [name for name in await names(box, "*") if agents.is_idempotent(name)] == [
        "kb.echo",
        "kb.hang",
    ]
    assert "'raed' in mcp.kb.idempotent matches none" in problems(server_log)

    offer({"name": "kb.read"}, {"name": "delete"})
    with pytest.raises(ToolsUnavailable, match="can be read two ways"):
        await names(await toolbox(faulty() + 'idempotent = ["kb.*"]'), "*")
    assert len(await names(await toolbox(faulty() + 'idempotent = ["kb.kb.*"]'), "*")) == 2


@pytest.mark.parametrize("setting", ["require_approval", "idempotent"])
async def test_the_checkup_names_an_entry_that_matches_no_tool(tmp_path, server_log, setting):
    (path := tmp_path / "turnkeep.toml").write_text(faulty() + f'{setting} = ["ehco"]')
    findings = await check_up(load_config({}, path, store=f"sqlite:///{tmp_path}/a.db"), {})
    (found,) = [each for each in findings if each.subject == "mcp kb"]
    assert found.status == "problem"
    assert f"'ehco' in mcp.kb.{setting}" in found.detail


async def test_a_malformed_entry_is_mended_or_left_out_and_named(serve, offer, server_log, model):
    usable = {
        "sound": {"inputSchema": {"type": "object"}},
        "any_of": {"inputSchema": {"anyOf": [{"type": "object"}]}},
        "no_schema": {},
        "as_text": {"inputSchema": '{"type": ["object", "null"]}'},
        "nulls": {"inputSchema": {"properties": [], "required": None}},
        "old_draft": {"inputSchema": {"properties": {"a": {"type": "string", "required": True}}}},
        "odd_fields": {"description": 7, "annotations": "x", "outputSchema": {"type": "array"}},
    }
    unusable = {
        "array": {"inputSchema": {"type": "array"}},
        "number": {"inputSchema": 7},
        "shallow": {"inputSchema": {"properties": {"a": "string"}}},
        "deep": {"inputSchema": {"properties": {"a": {"type": "str"}}}},
        "dangling": {"inputSchema": {"properties": {"a": {"$ref": "#/$defs/absent"}}}},
    }
    entries = [{"name": name, **rest} for name, rest in (usable | unusable).items()]
    offer(*entries, None, {"name": 5}, {"title": "nameless"})
    api = (await serve(faulty() + 'require_approval = ["array"]')).api
    result = await api.run(plan(*(use(f"kb.{name}") for name in usable)), config=KB)
    assert outcomes(result) == ["RETURNED"] * len(usable)
    assert len(model.requests[0].tools) == len(usable)
    assert all(f"'{name}' is left out" in problems(server_log) for name in unusable)
    assert "nameless" in problems(server_log)


async def test_servers_of_the_oldest_and_the_newest_protocol_both_start(toolbox):
    newest = f"[mcp.newest]\ncommand = {json.dumps([sys.executable, '-c', ONLY_THE_NEWEST])}"
    box = await toolbox(faulty("--old") + newest)
    assert await names(box, "kb.echo", "newest.*") == ["kb.echo", "newest.new"]


async def test_a_server_with_no_tools_is_up(serve):
    toml = faulty("--no-tools") + faulty(name="other") + '[agents.a]\ntools = ["kb.*"]'
    api = (await serve(toml)).api
    assert ending(await api.run(config={"agent_id": "a"})) == "COMPLETED"
    assert outcomes(await api.run(plan(use("other.echo")), config={"tools": ["*"]})) == ["RETURNED"]


async def test_instructions_are_bounded_and_only_of_the_servers_in_use(toolbox, tmp_path):
    (tmp_path / "instructions.txt").write_text("Search first. " * 10_000)
    box = await toolbox(faulty() + faulty(name="other"))
    found = await box.instructions(["kb.echo", "other.absent*"])
    assert list(found) == ["kb"]
    assert found["kb"] == ("Search first. " * 10_000)[:INSTRUCTIONS_CHARACTERS] + "… [cut]"


async def test_instructions_follow_the_system_prompt(serve, model, tmp_path):
    (tmp_path / "instructions.txt").write_text("Search first.")
    api = (await serve(faulty())).api
    await api.run(config={"system_prompt": "Be brief.", **KB})
    await api.run(config={"system_prompt": "Be brief."})
    with_tools, without = (request.system for request in model.requests)
    assert with_tools == "Be brief.\n\nThe MCP server kb says this about its tools:\nSearch first."
    assert without == "Be brief."
