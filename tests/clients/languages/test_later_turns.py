"""What the client of every language does with a session that has a config, or is busy."""

import pytest

from tests.support.calls import tool
from tests.support.probes import next_event
from tests.support.scripted import Say, Use
from turnkeep import v1

pytestmark = pytest.mark.timeout(900)  # A language's first test builds its program.

ADD = Use("add", {"a": 1, "b": 2})
GATED = v1.AgentConfig(
    system_prompt="Be brief.", client_tools=[tool("add"), tool("other")], require_approval=["add"]
)


@pytest.fixture
async def session_id(server):
    return (await server.api.run(config=GATED)).session_id


def prompt_and_tools(received):
    return received.json["messages"][0]["content"], sorted(received.tools)


@pytest.mark.parametrize("scenario", ["later", "missing"], ids=["one tool", "no arguments"])
async def test_a_later_turn_keeps_the_sessions_gate_prompt_and_tools(
    start, server, model, session_id, scenario
):
    model.script(Say(calls=[ADD]))
    program = await start(server.address, scenario, session_id)
    assert await program.outcome() == ("WAITING_APPROVAL", "")
    assert not program.all("ran")
    assert prompt_and_tools(model.requests[-1]) == ("Be brief.", ["add", "other"])


async def test_a_whole_config_replaces_the_sessions_with_tools_on_top(
    start, server, model, session_id
):
    model.script(Say(calls=[ADD]), Say("done"))
    program = await start(server.address, "replace", session_id)
    assert await program.outcome() == ("COMPLETED", "done")
    assert prompt_and_tools(model.requests[-1]) == ("Whole.", ["add"])


async def test_a_function_is_added_to_a_named_agents_worker_tools(start, serve, model):
    server = await serve('[agents.shop]\nclient_tools = [{ name = "refund", queue = "billing" }]')
    program = await start(server.address, "agent", "shop")
    assert await program.outcome() == ("COMPLETED", "echo: hi")
    assert sorted(model.requests[-1].tools) == ["add", "refund"]


async def test_run_returns_when_the_sessions_tool_has_no_function_here(
    start, server, model, session_id
):
    model.script(Say(calls=[Use("other")]))
    program = await start(server.address, "later", session_id)
    assert await program.outcome() == ("WAITING_TOOL", "")


async def test_a_stream_declines_the_sessions_tool_that_has_no_function_here(
    start, server, model, session_id
):
    model.script(Say(calls=[Use("other")]), Say("done"))
    program = await start(server.address, "later_stream", session_id)
    assert await program.outcome() == ("COMPLETED", "done")
    (result,) = (await server.api.wait(session_id)).tool_results
    # The server's own answer to a tool that it does not know would be NOT_RUN.
    assert (result.is_error, result.outcome) == (True, v1.TOOL_OUTCOME_RETURNED)


async def test_run_returns_behind_another_turns_approval(start, server, model):
    model.script(Say(calls=[ADD]))
    waiting = await server.api.run(config=GATED)
    program = await start(server.address, "later", waiting.session_id)
    assert await program.outcome() == ("QUEUED", "")
    assert program.all("result")[0]["blocked_by"] == waiting.turn_id


@pytest.mark.parametrize(
    ("then", "outcome"),
    [(Say("first"), ("COMPLETED", "second")), (Say(calls=[ADD]), ("QUEUED", ""))],
    ids=["to its end", "to an approval"],
)
async def test_run_waits_behind_another_turns_tool(start, server, model, then, outcome):
    model.script(Say(calls=[Use("other")]), then, Say("second"))
    ahead = await server.api.run(config=GATED)
    program = await start(server.address, "later", ahead.session_id)
    await next_event(server.api, ahead)
    result = v1.ToolResult(tool_call_id=ahead.pending_tool_calls[0].id)
    await server.api.SubmitToolResult(session_id=ahead.session_id, results=[result])
    assert await program.outcome() == outcome
