"""What models get slightly wrong is mended, and calls that must not overlap do not."""

import json

import pytest

from tests.support.calls import tool
from tests.support.scripted import Fail, Say, Use
from turnkeep import v1
from turnkeep_server.schemas.unwrapping import unwrapped

IDS = {"type": "array", "items": {"type": "integer"}}


def holding(field, **more):
    return {"type": "object", "properties": {"a": field}, **more}


@pytest.mark.parametrize(
    ("schema", "given", "mended"),
    [
        (holding(IDS), {"a": " [1,2] ", "b": "[3]"}, {"a": [1, 2], "b": "[3]"}),
        (holding({"anyOf": [IDS, {"type": "null"}]}), {"a": "[1]"}, {"a": [1]}),
        (holding({"$ref": "#/$defs/x"}, **{"$defs": {"x": IDS}}), {"a": "[1]"}, {"a": [1]}),
        (holding(holding(IDS)), {"a": '{"a":"[1]"}'}, {"a": {"a": [1]}}),
        (holding({"type": "array", "items": IDS}), {"a": ["[1]"]}, {"a": [[1]]}),
        (
            holding({"anyOf": [holding(IDS), {"type": "null"}]}),
            {"a": {"a": "[1]"}},
            {"a": {"a": [1]}},
        ),
        (holding({"type": ["array", "string"]}), {"a": "[1]"}, {"a": "[1]"}),
        (holding({"anyOf": [IDS, {"enum": ["all"]}]}), {"a": "[1]"}, {"a": "[1]"}),
        (holding({"type": "integer"}), {"a": "1"}, {"a": "1"}),
        (holding(IDS), {"a": "[1,]"}, None),
        (holding(IDS), {"a": "[NaN]"}, None),
        (holding({"$ref": "#/properties/a"}), {"a": "[1]"}, None),
    ],
)
def test_only_strict_json_where_no_string_is_allowed_is_decoded(schema, given, mended):
    assert json.loads(unwrapped(json.dumps(schema), json.dumps(given)) or "null") == mended


async def test_the_approver_sees_the_decoded_value_and_a_mismatch_never_runs(api, model):
    calls = [Use("add", '{"a":"[1,2]","n":1.10000000000000000001}'), Use("add", {"a": '["x"]'})]
    model.script(Say(calls=calls))
    config = {"client_tools": [tool(schema=holding(IDS))], "require_approval": ["add"]}
    (call,) = (await api.run(config=config)).pending_approvals
    assert call.arguments_json == '{"a":[1,2],"n":1.10000000000000000001}'


@pytest.mark.parametrize(
    "reply", ['<think>\n</think>\n{"n":7}', ' <think>{"n":1} ```</think>```json\n{"n":7}\n```']
)
async def test_a_leading_think_block_is_no_part_of_the_answer(api, model, reply):
    model.script(Say(reply))
    result = await api.run(config={"output_schema_json": '{"type":"object"}'})
    assert (result.output_json, len(model.requests)) == ('{"n":7}', 1)


@pytest.mark.parametrize("cuts", [2, 3])
async def test_a_cut_summary_is_never_used(api, model, cuts):
    for _ in range(3):
        await api.run("word " * 2000, session_key="k")
    model.script(Fail(400, "prompt is too long"), *[Say("The user wants", finish="length")] * cuts)
    model.respond = lambda sent: Say("WHOLE" if "Write a summary" in sent.system else "fine")
    result = await api.run("go on", session_key="k")
    assert result.error.reason == (cuts == 3 and v1.ERROR_REASON_PROVIDER_MALFORMED_REPLY)
    await api.run("and on", session_key="k")
    first = model.requests[-1].messages[0].text
    assert first.endswith("WHOLE") if cuts < 3 else first == "word " * 2000


async def test_sequential_calls_are_handed_out_one_at_a_time_in_order(api, model):
    model.script(Say(calls=[Use("edit", {"n": 1}), Use("edit", {"n": 2}), Use("look")]))
    waiting = await api.run(config={"client_tools": [tool("edit", sequential=True), tool("look")]})
    first, look = waiting.pending_tool_calls
    assert (json.loads(first.arguments_json), look.name) == ({"n": 1}, "look")
    second, _ = (await api.answer(waiting.session_id, first)).pending_tool_calls
    assert json.loads(second.arguments_json) == {"n": 2}


EDITOR = """
import asyncio
document = ["red fox"]

async def swap(old: str, new: str) -> str:
    text = document[0]
    await asyncio.to_thread(lambda: None)
    document[0] = text.replace(old, new)
    return document[0]
"""


async def test_two_edits_by_a_sequential_tool_both_survive(serve, model, tmp_path):
    (tmp_path / "sequential_editor.py").write_text(EDITOR)
    api = (await serve('[tools.swap]\npython = "sequential_editor:swap"\nsequential = true')).api
    edits = [Use("swap", {"old": "red", "new": "tan"}), Use("swap", {"old": "fox", "new": "dog"})]
    model.script(Say(calls=edits))
    await api.run(config={"tools": ["swap"]})
    assert model.requests[-1].messages[-1].text == "tan dog"
