"""A call's arguments as they are written, and replies that only look like calls or answers."""

import json

import pytest

from tests.support.scripted import Say, Use
from tests.unit.models.rig import WEATHER, calls_of, chunk, remembered, stream, user
from turnkeep import v1
from turnkeep_server.models.model import ToolDefinition
from turnkeep_server.models.wire.answers import ends_in_a_written_call
from turnkeep_server.models.wire.names import wire_name


def shown(draft):
    calls = {}
    for index, name, text in draft.arguments:
        calls[index, name] = calls.get((index, name), "") + text
    return calls


async def test_the_draft_gets_arguments_under_the_tools_own_name(rig, scripted, hosted):
    scripted.script(Say(calls=[Use(wire_name("a.b"), {"n": "é"}), Use("weather", {"n": 2})]))
    reply = await rig.ask(hosted, tools=[ToolDefinition("a.b", "", "{}"), WEATHER])
    first, second = (call.arguments for call in reply.calls)
    assert shown(rig.draft) == {(0, "a.b"): first, (1, "weather"): second}


def vertex(*pieces, finish="STOP", ends=True):
    calls = [{"name": "weather", "willContinue": True}]
    calls += ({"partialArgs": [piece], "willContinue": True} for piece in pieces)
    parts = [{"functionCall": call} for call in [*calls, *[{}] * ends]]
    frames = [{"candidates": [{"content": {"parts": [part]}}]} for part in parts]
    return stream(*frames, {"candidates": [{"finishReason": finish}]})


PIECES = [
    {"jsonPath": "$.a.b[0].c", "stringValue": 'say "', "willContinue": True},
    {"jsonPath": "$.a.b[0].c", "stringValue": "hi"},
    {"jsonPath": "$.a.b[0].d", "numberValue": 1.5},
    {"jsonPath": "$.a.b[1]", "boolValue": False},
    {"jsonPath": "$.a['x.y']", "nullValue": None},
    {"jsonPath": "$.z", "stringValue": ""},
]
WHOLE = {"a": {"b": [{"c": 'say "hi', "d": 1.5}, False], "x.y": None}, "z": ""}


async def test_arguments_streamed_by_path_become_json(rig, scripted):
    scripted.script(vertex(*PIECES), vertex(*PIECES[:2], PIECES[-1], *PIECES[2:-1]))
    assert calls_of(await rig.ask("gemini:m")) == [("weather", WHOLE)]
    assert json.loads(shown(rig.draft)[0, "weather"]) == WHOLE
    assert calls_of(await rig.ask("gemini:m")) == [("weather", WHOLE)]


async def test_arguments_streamed_by_path_and_cut_short_are_never_made_valid(rig, scripted):
    scripted.script(vertex(PIECES[0], ends=False), vertex(finish="MAX_TOKENS", ends=False))
    assert (await rig.ask("gemini:m")).calls[0].arguments == '{"a":{"b":[{"c":"say \\"'
    assert (await rig.ask("gemini:m")).calls[0].arguments == "{"


@pytest.mark.parametrize("path", ["$.a[999999999]", "a", "$", "$[0]"])
async def test_a_path_that_makes_no_sense_is_retried(rig, scripted, path):
    scripted.script(vertex({"jsonPath": path, "numberValue": 1}), Say("better"))
    assert (await rig.ask("gemini:m")).text == "better"


@pytest.mark.parametrize("repeats", [{}, {"name": "f"}, {"name": "f", "id": "x"}])
@pytest.mark.parametrize(
    ("pieces", "arguments"),
    [
        (['{"a":', "1}", '{"a":1}'], '{"a":1}'),
        (['{"a":1,"b":"}{"}', '{"b": "}{", ', '"a": 1}'], '{"a":1,"b":"}{"}'),
        (['{"a":1}', '{"a":1}', '{"a":1}'], '{"a":1}'),
        (['{"a":', "1}", '{"a":true}'], '{"a":1}{"a":true}'),
    ],
)
async def test_arguments_sent_twice_count_once(rig, scripted, repeats, pieces, arguments):
    def delta(text, id=None, name=None):
        function = {"name": name, "arguments": text}
        return chunk(tool_calls=[{"index": 0, "id": id, "function": function}])

    deltas = [delta("", "x", "f"), *(delta(piece, **repeats) for piece in pieces)]
    scripted.script(stream(*deltas, chunk("tool_calls")))
    assert [call.arguments for call in (await rig.ask("openai:m")).calls] == [arguments]


CALL = '<tool_call>{"name":"weather","arguments":{"a":1}}</tool_call>'


@pytest.mark.parametrize(
    ("text", "is_a_call"),
    [
        (f"Let me look.\n{CALL}\n", True),
        (f"```\ncode\n```\n{CALL}{CALL}", True),
        (CALL.removesuffix("</tool_call>"), True),
        ('<tool_call>\n{"arguments":{"name":"x"},"name":"weather"}\n</tool_call>', True),
        ('<function=weather>{"a":1}</function>', True),
        (
            "<tool_call>\n<function=weather>\n<parameter=a>1</parameter></function></tool_call>",
            True,
        ),
        ('<function_calls><invoke name="weather"></invoke></function_calls>', True),
        ('[TOOL_CALLS][{"name":"weather","arguments":{}}]', True),
        ('[TOOL_CALLS]weather[ARGS]{"a":1}', True),
        ('<TOOLCALL>[{"name":"weather","arguments":{}}]</TOOLCALL>', True),
        ('<function name="weather">{}</function>', True),
        (f"{CALL}<|im_end|>", True),
        (CALL + "\n" + CALL.replace("weather", "other"), True),
        (CALL + " differs from " + CALL.replace("weather", "other"), False),
        (CALL.replace("weather", "other"), False),
        (f"```xml\n{CALL}\n```", False),
        (f"~~~\n{CALL}", False),
        (f"Write `{CALL}`", False),
        (f"{CALL} is how it is <b>called</b>", False),
        ("The tag <function=weather> takes {a}", False),
        (json.dumps({"example": CALL}), False),
    ],
)
def test_markup_is_a_call_only_where_it_ends_the_reply(text, is_a_call):
    assert ends_in_a_written_call(text, {"weather"}) == is_a_call


@pytest.mark.parametrize(
    "say", [Say(CALL), Say(), Say(" \n"), Say(reasoning="Hm."), Say("<think>Hm.</think>\n")]
)
async def test_a_reply_that_is_no_answer_is_asked_for_again(rig, scripted, hosted, say):
    scripted.script(say, Say("better"))
    assert (await rig.ask(hosted, tools=[WEATHER])).text == "better"
    scripted.respond = lambda received: say
    error = await rig.failure(hosted, tools=[WEATHER])
    assert error.reason == v1.ERROR_REASON_PROVIDER_MALFORMED_REPLY


async def test_silence_may_follow_a_tools_result(rig, scripted, hosted):
    scripted.script(Say(calls=[Use("weather")]), Say())
    reply = await rig.ask(hosted, user("hi"), *remembered(await rig.ask(hosted)))
    assert (reply.text, reply.stop_reason) == ("", v1.STOP_REASON_END_TURN)
