"""Structured output, budgets and fallback models."""

import asyncio
import json
from itertools import pairwise

import pytest

from tests.support.calls import kinds, of_kind, read_all, tool
from tests.support.plans import ask, calling, ending, outcomes, plan, use
from tests.support.scripted import FORMATS, ErrorFrame, Fail, Say, Use
from turnkeep import v1

SCHEMA = json.dumps(
    {
        "type": "object",
        "properties": {"zebras": {"type": "integer"}},
        "required": ["zebras"],
        "additionalProperties": False,
    }
)
SHAPED = {"output_schema_json": SCHEMA}
ADDS = {"client_tools": [tool("add")]}


@pytest.mark.parametrize(
    ("wire", "setting"),
    [
        ("openai", "response_format"),
        ("openai-responses", "text"),
        ("anthropic", "output_config"),
        ("gemini", "generationConfig"),
    ],
)
async def test_the_provider_is_given_the_output_schema(api, model, wire, setting):
    model.script(Say(answer := '{"zebras":9007199254740993}'))
    assert (await api.run(config={"model": f"{wire}:m", **SHAPED})).output_json == answer
    assert "zebras" in json.dumps(model.requests[0].json[setting])


async def test_an_invalid_answer_goes_back_with_its_error(api, model):
    model.script(Say("three"), Say('{"zebras":"3"}'), Say('```json\n{"zebras":3}\n```'))
    result = await api.run(config=SHAPED)
    assert (ending(result), result.output_json) == ("COMPLETED", '{"zebras":3}')
    assert "integer" in model.requests[2].last_user_text


@pytest.mark.parametrize("reply", [Say("{}"), Say('{"zeb', finish="length"), Say(finish="refusal")])
async def test_a_third_invalid_answer_fails_the_turn(api, model, reply):
    model.respond = lambda _: reply
    result = await api.run(config=SHAPED)
    assert (ending(result), result.output_json, len(model.requests)) == ("INVALID_OUTPUT", "", 3)
    await api.run("something else", session_id=result.session_id, config={})
    assert [m.text for m in model.requests[-1].messages if m.role == "user"][-1] == "something else"
    assert model.requests[-1].body.count(b"Try again") == 2


async def test_a_large_answer_is_a_blob(api, model):
    model.script(Say(answer := json.dumps(["z" * 300_000])))
    result = await api.run(config={"output_schema_json": '{"type":"array"}'})
    assert await api.blob(result.session_id, result.output_json_blob_id) == answer.encode()


async def test_a_subagent_has_its_own_output_schema(serve, model):
    api = (await serve(f"[agents.counter]\noutput_schema_json = '{SCHEMA}'")).api
    model.script(calling("agent:counter", task="count"), Say('```\n{"zebras":3}```'))
    assert (await api.run(config={"tools": ["agent:counter"]})).output == '{"zebras":3}'


async def test_a_subagents_own_budget_fails_only_the_subagent(serve):
    agent = '[agents.a]\nbudget = { max_total_tokens = 1 }\nclient_tools = [{ name = "add" }]'
    api = (await serve(agent)).api
    result = await api.run(plan(ask("a", plan(use("add")))), config={"tools": ["agent:a"]})
    assert ending(result) == "COMPLETED" and "max_total_tokens" in result.output


async def test_a_token_budget_is_for_each_turn_and_spares_a_final_answer(api):
    failed = await api.run(plan(use("add")), config={"budget": {"max_total_tokens": 15}, **ADDS})
    assert (ending(failed), outcomes(failed)) == ("TOKEN_BUDGET", ["NOT_RUN"])
    assert ending(await api.run(session_id=failed.session_id)) == "COMPLETED"


async def test_a_duration_budget_counts_work_and_not_waiting(api, model):
    config = {"budget": {"max_duration": {"seconds": 1}}, **ADDS}
    waiting = await api.run(plan(use("add")), config=config)
    await asyncio.sleep(1.1)
    await api.answer(waiting.session_id, waiting.pending_tool_calls[0])
    assert ending(await api.wait(waiting.session_id)) == "COMPLETED"
    slow = await api.run("hold on", session_id=waiting.session_id)
    assert (ending(slow), slow.output) == ("DURATION_BUDGET", "held")
    await model.respond.gates["on"].abandoned()


@pytest.mark.parametrize(("first", "second"), list(pairwise([*FORMATS, "openai"])))
async def test_a_fallback_takes_over_in_the_middle_of_a_turn(api, model, first, second):
    model.script(Say(reasoning="hm", calls=[Use("add")]), *[Say("lost", ErrorFrame(500))] * 3)
    config = {"model": f"{first}:a", "fallback_models": [f"{second}:b"], **ADDS}
    waiting = await api.run(config=config)
    stream = api.Watch(session_id=waiting.session_id)
    await api.answer(waiting.session_id, waiting.pending_tool_calls[0], "2")
    events = await read_all(stream)
    replies = of_kind(events, "assistant_message")
    assert [(each.model, each.text) for each in replies[1:]] == [(f"{second}:b", "2")]
    assert kinds(events).count("draft_discarded") == 3
    await api.run(session_id=waiting.session_id)
    assert model.requests[-1].format == first


async def test_a_turn_fails_when_its_last_fallback_does(api, model):
    model.script(Fail(401), Fail(400))
    result = await api.run(config={"fallback_models": ["anthropic:b"]})
    assert (result.state, ending(result)) == (v1.AGENT_STATE_FAILED, "PROVIDER_REJECTED")
