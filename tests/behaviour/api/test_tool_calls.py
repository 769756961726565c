"""What the model may get wrong in a tool call, and what the caller is then spared."""

import pytest

from tests.support.calls import kinds, tool
from tests.support.scripted import FORMATS, Say, Use
from turnkeep import v1

NUMBER = {"type": "object", "properties": {"a": {"type": "integer"}}, "required": ["a"]}
TOOLS = [tool("add", NUMBER), tool("any")]


@pytest.mark.parametrize(
    ("call", "finish", "complaint"),
    [
        (Use("any", '{"path":"a'), "length", "cut short"),
        (Use("any", ""), "length", "cut short"),
        (Use("any", '{"path":"a'), None, "JSON object"),
        (Use("any", "[1]"), None, "JSON object"),
        (Use("any", '{"a":NaN}'), None, "JSON object"),
        (Use("any", '{"a":' * 5000 + "1" + "}" * 5000), None, "JSON object"),
        (Use("add", {"a": "one"}), None, "schema"),
        (Use("add", {"a": "x" * 5_000_000}), None, "schema"),
        (Use("add", {}), None, "schema"),
        (Use("subtract"), None, "no tool named 'subtract'"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
async def test_a_bad_call_does_not_run_and_the_model_is_told_why(
    api, model, call, finish, complaint
):
    model.script(Say(calls=[call], finish=finish), Say("sorry"))
    result = await api.run(config={"client_tools": TOOLS})
    (told,) = result.tool_results
    assert (result.output, told.outcome, told.is_error) == ("sorry", v1.TOOL_OUTCOME_NOT_RUN, True)
    assert complaint in told.content
    assert told.content in model.requests[1].messages[-1].text
    assert "tool_requested" not in kinds(await api.log(result.session_id))


async def test_the_calls_of_a_reply_that_the_filter_stopped_do_not_run(api, model):
    model.script(Say(calls=[Use("any")], finish="refusal"))
    result = await api.run(config={"client_tools": TOOLS})
    assert (result.done, result.stop_reason) == (True, v1.STOP_REASON_REFUSAL)
    assert "tool_requested" not in kinds(await api.log(result.session_id))


async def test_a_pattern_that_never_finishes_costs_only_its_own_call(api, model):
    schema = {"properties": {"a": {"type": "string", "pattern": "^(a|aa)+$"}}}
    model.script(Say(calls=[Use("slow", {"a": "a" * 200 + "!"})]))
    started = await api.Start(task="hi", config={"client_tools": [tool("slow", schema)]})
    await model.received()
    assert (await api.run("other")).output == "echo: other"
    (told,) = (await api.wait(started.session_id)).tool_results
    assert told.outcome == v1.TOOL_OUTCOME_NOT_RUN


async def test_a_good_call_goes_ahead_beside_a_bad_one(api, model):
    model.script(Say(calls=[Use("add", {"a": 1}), Use("add", {})]))
    waiting = await api.run(config={"client_tools": TOOLS})
    (call,) = waiting.pending_tool_calls
    await api.answer(waiting.session_id, call, "fine")
    await api.wait(waiting.session_id)
    good, bad = model.requests[1].messages[-2:]
    assert good.text == "fine" and "schema" in bad.text


@pytest.mark.parametrize("provider", FORMATS)
@pytest.mark.parametrize("provider_id", ["same", ""])
async def test_calls_stay_apart_when_the_provider_reuses_or_omits_ids(
    api, model, provider, provider_id
):
    model.script(*[Say(calls=[Use("add", {"a": n}, id=provider_id)]) for n in (1, 2)])
    result = await api.run(config={"model": f"{provider}:m", "client_tools": TOOLS})
    while not result.done:
        await api.answer(result.session_id, result.pending_tool_calls[0])
        result = await api.wait(result.session_id)
    assert result.state == v1.AGENT_STATE_COMPLETED
    assert len({call.id for call in result.tool_calls} - {provider_id}) == 2


@pytest.mark.parametrize("provider", FORMATS)
async def test_a_big_integer_is_exact_from_the_provider_to_the_caller_and_back(
    api, model, provider
):
    number = 2**53 + 1
    model.script(Say(calls=[Use("add", {"a": number})]))
    waiting = await api.run(config={"model": f"{provider}:m", "client_tools": TOOLS})
    (call,) = waiting.pending_tool_calls
    assert call.arguments_json.replace(" ", "") == f'{{"a":{number}}}'
    await api.answer(waiting.session_id, call, call.arguments_json)
    await api.wait(waiting.session_id)
    asked, answered = model.requests[1].messages[-2:]
    assert asked.calls[0].arguments == {"a": number} and str(number) in answered.text


@pytest.mark.parametrize("provider", FORMATS)
async def test_the_caller_sees_its_own_tool_name_whatever_the_provider_accepts(
    api, model, provider
):
    name = "1.a/b " + "é" * 80
    model.respond = lambda sent: Say(calls=[Use(sent.tools[0])])
    waiting = await api.run(config={"model": f"{provider}:m", "client_tools": [tool(name)]})
    assert [call.name for call in waiting.pending_tool_calls] == [name]
