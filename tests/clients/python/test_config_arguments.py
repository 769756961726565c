"""Loose arguments change only what they name, and a whole `config` replaces."""

import pytest

from tests.support.scripted import Say, Use
from turnkeep import v1

GATED = {"session_key": "k", "require_approval": ["refund"], "system_prompt": "Be brief."}


def refund():
    return "refunded"


def look():
    return "seen"


async def test_passing_tools_again_keeps_the_gate_and_the_prompt(client, model):
    model.script(Say("Hello."), Say(calls=[Use("refund")]))
    await client.run("hi", tools=[refund], **GATED)
    result = await client.run("again", tools=[refund], session_key="k")
    assert (result.state, model.requests[1].system) == (
        v1.AGENT_STATE_WAITING_APPROVAL,
        "Be brief.",
    )


async def test_a_whole_config_replaces_with_the_arguments_on_top(client, api):
    await client.run("hi", tools=[refund], **GATED)
    whole = v1.AgentConfig(temperature=1, max_iterations=3, client_tools=[v1.ToolSpec(name="look")])
    result = await client.run("again", session_key="k", config=whole, temperature=0, tools=[look])
    config = (await api.status(result.session_id)).config
    assert (config.system_prompt, config.require_approval) == ("", [])
    assert (config.temperature, config.max_iterations, whole.temperature) == (0, 3, 1)
    assert [tool.name for tool in config.client_tools] == ["look"]


async def test_a_function_is_added_to_a_named_agents_tools(serve, connect, model):
    server = await serve('[agents.clerk]\nclient_tools = [{ name = "pay", queue = "billing" }]')
    await connect(server.address).run("hi", agent_id="clerk", tools=[look])
    assert set(model.requests[0].tools) == {"pay", "look"}


@pytest.mark.parametrize("later", [{"tools": [refund]}, {"temperature": 0}])
async def test_a_stream_declines_an_inherited_tool_and_run_returns_at_it(client, model, later):
    model.script(Say("Hello."), Say(calls=[Use("look")]), Say("Sorry."), Say(calls=[Use("look")]))
    await client.run("hi", tools=[look], session_key="k")
    (declined,) = (await client.stream("again", session_key="k", **later).result()).tool_results
    assert (declined.is_error, "not available" in declined.content) == (True, True)
    waiting = await client.run("again", session_key="k", **later)
    assert [call.name for call in waiting.pending_tool_calls] == ["look"]
