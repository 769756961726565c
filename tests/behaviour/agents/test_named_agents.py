import pytest

from tests.support.calls import refused, tool
from tests.support.effects import TOOLS
from tests.support.plans import ending, plan, use
from turnkeep_server.base.errors import SetupError
from turnkeep_server.config.agents import default_model
from turnkeep_server.config.load import load_config

AGENTS = f"""
default_agent = "support"
[agents.support]
description = "Helps customers."
model = "anthropic:big"
system_prompt = "Help."
temperature = 0.5
tools = ["act", "misbehave"]
client_tools = [{{ name = "look", queue = "q", timeout = "90s" }}]
require_approval = ["act"]
approval_timeout = "1.5s"
budget = {{ max_total_tokens = 1000, max_duration = "60s" }}
[agents.plain]
{TOOLS}
"""


@pytest.fixture
async def api(serve):
    return (await serve(AGENTS)).api


async def config_of(api, **config):
    return (await api.CreateSession(config=config)).session.config


@pytest.mark.parametrize("config", [None, {"agent_id": "default"}, {"agent_id": "support"}])
async def test_the_default_agent_answers_unless_another_is_named(api, model, config):
    await api.run(config=config)
    await api.run(config={"agent_id": "plain"})
    support, plain = model.requests
    assert (support.format, support.model, support.system) == ("anthropic", "big", "Help.")
    assert support.tools == ["look", "act", "misbehave"]
    assert (plain.model, plain.system, plain.tools) == ("scripted", "", [])


async def test_agents_are_listed_with_their_tools(api):
    listed = (await api.ListAgents()).agents
    assert [(a.agent_id, a.description, a.model, a.tools, a.is_default) for a in listed] == [
        ("support", "Helps customers.", "anthropic:big", ["act", "misbehave", "look"], True),
        ("plain", "", "openai:scripted", [], False),
    ]


async def test_set_fields_and_non_empty_lists_override(api):
    config = await config_of(
        api, temperature=0, system_prompt="", tools=["misbehave"], approval_timeout={"seconds": 9}
    )
    assert (config.temperature, config.system_prompt, config.tools) == (0, "", ["misbehave"])
    assert config.approval_timeout.ToJsonString() == "9s"
    assert (config.model, config.client_tools[0].timeout.seconds) == ("anthropic:big", 90)
    assert (await config_of(api, client_tools=[tool("own")])).client_tools == [tool("own")]


async def test_approvals_only_add_up_and_budgets_only_tighten(api):
    budget = {"max_total_tokens": 5000, "max_duration": {"seconds": 5}, "max_subagent_calls": 0}
    config = await config_of(api, require_approval=["misbehave"], budget=budget)
    assert config.require_approval == ["act", "misbehave"]
    assert (config.budget.max_total_tokens, config.budget.max_duration.seconds) == (1000, 5)
    assert config.budget.HasField("max_subagent_calls")


async def test_a_resolved_config_can_be_sent_back(api):
    config = await config_of(api, tools=["act", "refund"])
    assert (await api.CreateSession(config=config)).session.config == config


@pytest.mark.parametrize(
    ("config", "reason", "field"),
    [
        ({"agent_id": "nobody"}, "UNKNOWN_AGENT", "config.agent_id"),
        ({"tools": ["act", "agent:nobody"]}, "UNKNOWN_AGENT", "config.tools[1]"),
        ({"tools": ["nothing"]}, "UNKNOWN_TOOL", "config.tools[0]"),
        ({"tools": ["nothing_*"]}, "UNKNOWN_TOOL", "config.tools[0]"),
        ({"require_approval": ["atc"]}, "UNKNOWN_TOOL", "config.require_approval[0]"),
        ({"client_tools": [tool("act")]}, "INVALID_FIELD", "config.client_tools"),
        ({"fallback_models": ["no:such"]}, "UNKNOWN_MODEL", "config.fallback_models[0]"),
    ],
)
async def test_a_request_names_only_what_exists(api, config, reason, field):
    with refused("INVALID_ARGUMENT", reason, field):
        await api.run(config=config)


@pytest.mark.parametrize(
    ("toml", "key"),
    [
        ('[tools.t]\npython = "no_such_module:f"', "tools.t.python"),
        ('[agents.a]\ntools = ["nothing"]', "agents.a.tools[0]"),
        ('[agents.a]\ntools = ["agent:b"]', "agents.a.tools[0]"),
        ('[agents.a]\nmodel = "no:such"', "agents.a.model"),
        ('[agents.a]\nfallback_models = ["no:such"]', "agents.a.fallback_models[0]"),
        ('[agents.a]\nrequire_approval = ["nothing"]', "agents.a.require_approval[0]"),
        ("[agents.a]\ntemperature = 3", "agents.a.temperature"),
        ('[agents.a]\noutput_schema_json = "{"', "agents.a.output_schema_json"),
        ("[agents.a]\nbudget = { max_total_tokens = 0 }", "agents.a.budget.max_total_tokens"),
        ('[agents.a]\napproval_timeout = "9999d"', "agents.a.approval_timeout"),
        ('[agents."a b"]', "agents"),
        ('default_agent = "b"\n[agents.a]', "default_agent"),
    ],
)
async def test_start_up_names_the_key_that_is_wrong(serve, toml, key):
    with pytest.raises(SetupError) as caught:
        await serve(toml)
    assert f"{key}:" in str(caught.value)


def test_an_agent_named_default_sets_the_default_model(config_file):
    config = load_config({}, config_file('[agents.default]\nmodel = "openai:mine"'))
    assert default_model(config) == "openai:mine"


async def test_an_operators_edit_applies_from_the_next_turn(serve, model, both_stores):
    agent = '[agents.a]\nsystem_prompt = "{}"\nclient_tools = [{{ name = "add" }}]'
    before = await serve(agent.format("old"))
    waiting = await before.api.run(plan(use("add")), config={"agent_id": "a"})
    await before.stop()
    after = await serve(agent.format("new"))
    await after.api.answer(waiting.session_id, waiting.pending_tool_calls[0])
    await after.api.wait(waiting.session_id)
    await after.api.run(session_id=waiting.session_id)
    assert [request.system for request in model.requests] == ["old", "old", "new"]

    await after.stop()
    api = (await serve()).api
    assert ending(await api.run(session_id=waiting.session_id)) == "UNKNOWN_AGENT"
    assert ending(await api.run(session_id=waiting.session_id, config={})) == "COMPLETED"
