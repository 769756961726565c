"""`merge_config`, and the gates that no request can take off."""

import asyncio

import pytest

from tests.support.calls import refused, tool
from tests.support.plans import ending, plan, use
from turnkeep import v1

CLERK = """
[tools.act]
python = "tests.support.effects:act"
[tools.other]
python = "tests.support.effects:act"
[agents.clerk]
system_prompt = "Be a clerk."
tools = ["act"]
client_tools = [{ name = "refund", queue = "billing" }, { name = "lookup", queue = "billing" }]
require_approval = ["refund"]
"""


async def merge(api, session_id="", task="hi", **config):
    return await api.run(task, session_id=session_id, config=config, merge_config=True)


async def config_of(api, result):
    return (await api.status(result.session_id)).config


def names(config):
    return [each.name for each in config.client_tools]


async def test_a_turn_that_only_adds_a_tool_keeps_the_gate_and_the_prompt(api, model):
    gated = {"client_tools": [tool("refund")], "require_approval": ["refund"]}
    first = await merge(api, system_prompt="Be brief.", **gated)
    second = await merge(api, first.session_id, plan(use("refund")), client_tools=[tool("refund")])
    assert second.state == v1.AGENT_STATE_WAITING_APPROVAL
    assert model.requests[-1].system == "Be brief."


async def test_set_fields_change_and_lists_of_tools_and_gates_grow(api):
    first = await api.run(
        config={
            "temperature": 1,
            "system_prompt": "Old.",
            "client_tools": [tool("a", description="old"), tool("b")],
            "require_approval": ["a"],
            "fallback_models": ["openai:x"],
            "approval_timeout": {"seconds": 5, "nanos": 5000},
            "budget": {"max_total_tokens": 9000, "max_duration": {"seconds": 50, "nanos": 5000}},
        }
    )
    await merge(
        api,
        first.session_id,
        system_prompt="",
        client_tools=[tool("c"), tool("a", description="new")],
        require_approval=["c"],
        fallback_models=["openai:y"],
        approval_timeout={"seconds": 7},
        budget={"max_duration": {"seconds": 60}},
    )
    config = await config_of(api, first)
    assert (config.temperature, config.system_prompt) == (1, "")
    assert (names(config), config.client_tools[0].description) == (["a", "b", "c"], "new")
    assert (config.require_approval, config.fallback_models) == (["a", "c"], ["openai:y"])
    assert config.approval_timeout.ToJsonString() == "7s"
    assert config.budget == v1.Budget(max_total_tokens=9000, max_duration={"seconds": 60})


async def test_a_whole_config_still_replaces(serve):
    api = (await serve(CLERK)).api
    first = await merge(api, agent_id="clerk", temperature=1, client_tools=[tool("mine")])
    whole = {"agent_id": "clerk", "client_tools": [tool("only")]}
    await api.run(session_id=first.session_id, config=whole)
    config = await config_of(api, first)
    assert (names(config), config.HasField("temperature")) == (["only"], False)


async def test_tools_are_added_to_the_agents_own_which_the_operator_can_still_edit(serve):
    server = await serve(CLERK)
    first = await merge(server.api, agent_id="clerk", client_tools=[tool("mine")], tools=["other"])
    config = await config_of(server.api, first)
    assert (names(config), config.tools) == (["refund", "lookup", "mine"], ["act", "other"])
    await server.stop()

    api = (await serve(CLERK.replace("a clerk", "kind").replace('"lookup"', '"find"'))).api
    await merge(api, first.session_id, temperature=1)
    fork = (await api.ForkSession(session_id=first.session_id)).session
    for config in (await config_of(api, first), fork.config):
        assert (names(config), config.system_prompt) == (["refund", "find", "mine"], "Be kind.")


async def test_merges_that_race_all_count(serve, both_stores):
    api = (await serve()).api
    session_id = (await api.run()).session_id
    added = [f"tool{number}" for number in range(8)]
    results = await asyncio.gather(*(merge(api, session_id, client_tools=[tool(n)]) for n in added))
    assert {ending(each) for each in results} == {"COMPLETED"}
    assert sorted(names((await api.status(session_id)).config)) == added


async def test_send_message_merges_too(api):
    first = await api.run(config={"system_prompt": "Be brief."})
    sent = {"config": {"temperature": 1}, "merge_config": True}
    await api.SendMessage(session_id=first.session_id, message="more", **sent)
    config = await config_of(api, await api.wait(first.session_id))
    assert (config.system_prompt, config.temperature) == ("Be brief.", 1)


async def test_merges_cannot_add_up_past_the_limits(api):
    first = await merge(api, client_tools=[tool(f"a{number}") for number in range(512)])
    with refused("RESOURCE_EXHAUSTED", "TOO_LARGE", "config.client_tools"):
        await merge(api, first.session_id, client_tools=[tool("one_more")])


@pytest.mark.parametrize("merge_config", [False, True])
@pytest.mark.parametrize(
    "toml",
    [
        CLERK,
        CLERK.replace('["refund"]', '["ref*"]'),
        CLERK.replace('require_approval = ["refund"]', "")
        + '[agents.boss]\ntools = ["agent:clerk"]\nrequire_approval = ["refund"]',
    ],
    ids=["by name", "by glob", "by the agent above"],
)
async def test_a_gate_on_a_queues_tool_binds_a_request_that_declares_it(serve, toml, merge_config):
    api = (await serve(toml)).api
    config = {"client_tools": [tool("refund", queue="billing", idempotent=True)]}
    result = await api.run(plan(use("refund")), config=config, merge_config=merge_config)
    assert result.state == v1.AGENT_STATE_WAITING_APPROVAL
    assert not (await config_of(api, result)).client_tools[0].idempotent


async def test_that_gate_binds_no_other_tool(serve):
    api = (await serve(CLERK)).api
    tools = [tool("refund", queue="other"), tool("lookup", queue="billing")]
    assert (
        await api.CreateSession(config={"client_tools": tools})
    ).session.config.require_approval == []
