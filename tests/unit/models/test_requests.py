"""What is sent: history, tools, attachments and settings."""

import dataclasses
import json

import pytest

from tests.support.scripted import FORMATS, Fail, Say, Use
from tests.support.scripted.signatures import sign
from tests.unit.models.rig import WEATHER, calls_of, remembered, stream, user
from turnkeep_server.config.providers import ProviderConfig
from turnkeep_server.core.log.conversation.messages import Media, Message
from turnkeep_server.models.model import ToolDefinition
from turnkeep_server.models.wire.names import wire_name

PICTURE = Media("image/png", "a.png", data=b"png")
PDF = Media("application/pdf", "", data=b"%PDF")
NOTES = Media("text/markdown", 'no"tes.md', data="\ufeffé notes".encode())
HISTORY = {"openai": "messages", "openai-responses": "input", "anthropic": "messages"}
CLOSED = {
    "type": "object",
    "properties": {"n": {"type": "integer"}},
    "required": ["n"],
    "additionalProperties": False,
}
OPEN = {"type": "object", "properties": {"n": {"type": "integer", "minimum": 1}}}


def thoughtful():
    return Say("Looking.", reasoning="Hm, é.", calls=[Use("weather"), Use("weather", {"n": 2})])


def conversation(sent):
    return sent.json[HISTORY.get(sent.format, "contents")]


async def test_signed_reasoning_goes_back_to_its_model(rig, scripted, hosted):
    scripted.script(thoughtful())
    reply = await rig.ask(hosted)
    rig.configure()  # As after a restart.
    await rig.ask(hosted, user("hi"), *remembered(reply), tools=[WEATHER])
    _, said, first, second = rig.sent.messages
    assert (said.text, said.signed) == ("Looking.", True)
    assert [first.call_id, second.call_id] == [call.provider_id for call in reply.calls]


@pytest.mark.parametrize("prefix", FORMATS)
async def test_another_model_gets_no_foreign_signature_or_id(rig, scripted, hosted, prefix):
    foreign = [Use("weather", id="functions.weather:" + "0" * 80)]
    scripted.script(Say("Looking.", reasoning="Hm.", calls=foreign))
    history = [user("hi"), *remembered(await rig.ask(hosted))]
    await rig.ask(f"{prefix}:gemini-3-other", *history, user("go on"), tools=[WEATHER])
    said = rig.sent.messages[1]
    assert (said.text, said.calls[0].name, said.signed) == ("Looking.", "weather", False)
    assert b"functions.weather" not in rig.sent.body


async def test_a_provider_given_a_new_format_gets_none_of_the_old_blocks(rig, scripted):
    scripted.script(thoughtful())
    rig.configure(providers={"main": ProviderConfig(format="anthropic")})
    history = [user("hi"), *remembered(await rig.ask("main:m"))]
    rig.configure(providers={"main": ProviderConfig(format="openai-responses")})
    await rig.ask("main:m", *history)
    assert not rig.sent.messages[1].signed


async def test_anthropic_blocks_go_back_in_their_order(rig, scripted):
    blocks = [
        {"type": "thinking", "thinking": "A", "signature": sign("anthropic", "m", "A")},
        {"type": "text", "text": "one 😀"},
        {"type": "redacted_thinking", "data": sign("anthropic", "m")},
        {"type": "tool_use", "id": "x", "name": "weather", "input": {"n": 1}},
        {"type": "thinking", "thinking": "", "signature": sign("anthropic", "m")},
        {"type": "text", "text": "two"},
    ]
    starts = [
        {"type": "content_block_start", "index": index, "content_block": block}
        for index, block in enumerate(blocks)
    ]
    scripted.script(stream(*starts, {"type": "message_stop"}))
    await rig.ask("anthropic:m", user("hi"), *remembered(await rig.ask("anthropic:m")))
    assert rig.sent.json["messages"][1]["content"] == blocks


async def test_gemini_signatures_stay_on_their_parts(rig, scripted):
    signed = {"thoughtSignature": sign("gemini", "m")}
    parts = [
        {"text": "Hm.", "thought": True, **signed},
        {"text": "one"},
        {"text": "two", **signed},
        {"text": "three"},
        {"functionCall": {"name": "weather", "args": {}}, **signed},
        {"functionCall": {"name": "weather", "args": {"n": 2}}},
        {"text": "", **signed},
    ]
    scripted.script(stream({"candidates": [{"content": {"parts": parts}, "finishReason": "STOP"}]}))
    await rig.ask("gemini:m", user("hi"), *remembered(await rig.ask("gemini:m")))
    assert rig.sent.json["contents"][1]["parts"] == parts


async def test_the_prefix_is_the_same_after_a_restart_and_as_history_grows(rig, scripted, hosted):
    scripted.script(thoughtful())
    history = [user("hi", PICTURE), *remembered(await rig.ask(hosted), PICTURE)]
    settings = {"tools": [WEATHER], "system": "Be brief.", "cache_key": "session"}
    answer = await rig.ask(hosted, *history, **settings)
    before = rig.sent
    rig.configure()
    reloaded = [dataclasses.replace(message, encoded={}) for message in history]
    await rig.ask(hosted, *reloaded, **settings)
    assert rig.sent.body == before.body
    await rig.ask(hosted, *history, *remembered(answer), user("more"), **settings)
    assert conversation(rig.sent)[: len(conversation(before))] == conversation(before)
    assert rig.sent.body.startswith(before.body[: before.body.rindex(b"]")])


async def test_a_message_is_encoded_once(rig, hosted):
    message = user("first")
    await rig.ask(hosted, message)
    message.text = "never looked at"
    assert (await rig.ask(hosted, message)).text == "echo: first"


async def test_odd_but_valid_histories_are_accepted(rig, scripted, hosted):
    scripted.script(Say("\n", reasoning="Hm.", calls=[Use("weather", '{"a":"\\ud800"}', id="")]))
    reply = await rig.ask(hosted)
    partial = Message("assistant", "I was say", model=hosted)
    blank = Message("assistant", "\n", model=hosted)
    after = remembered(reply, result="", is_error=True)
    history = [user(" "), user("a"), partial, partial, user("b"), blank, user("c"), *after]
    assert (await rig.ask(hosted, *history, user("d"), system=" ")).text == "echo: d"


async def test_a_failed_call_is_marked(rig, scripted, hosted):
    scripted.script(Say(calls=[Use("weather")]))
    await rig.ask(hosted, user("hi"), *remembered(await rig.ask(hosted), is_error=True))
    assert "error" in json.dumps(conversation(rig.sent)[-1]).lower()


async def test_attachments_go_with_user_and_tool_messages(rig, scripted, hosted):
    scripted.script(thoughtful())
    reply = await rig.ask(hosted, user("", PICTURE, PDF, NOTES))
    assert rig.sent.messages[0].attachments == ["image/png", "application/pdf"]
    assert '"no\\"tes.md" type="text/markdown">\né notes' in rig.sent.last_user_text
    await rig.ask(hosted, user("hi"), *remembered(reply, PICTURE, PDF, NOTES))
    media = [kind for message in rig.sent.messages for kind in message.attachments]
    assert media == ["image/png", "application/pdf"] * 2
    assert all("é notes" in message.text for message in rig.sent.messages[2:4])


async def test_tool_names_map_there_and_back(rig, scripted, hosted):
    names = ["1.a/b", "1/a.b", "x" * 80, "x" * 81, "天气", "a b", "plain", wire_name("a b")]
    tools = [ToolDefinition(name, "", '{"$schema":"https://example.com/s"}') for name in names]
    scripted.respond = lambda received: Say(calls=[Use(name) for name in received.tools])
    reply = await rig.ask(hosted, tools=tools, tool_choice="1.a/b")
    assert calls_of(reply) == [(name, {}) for name in names]
    assert "plain" in rig.sent.tools
    assert b"$schema" not in rig.sent.body
    await rig.ask(hosted, user("hi"), *remembered(reply), tools=tools)
    assert [call.name for call in rig.sent.messages[1].calls] == rig.sent.tools


async def test_a_rule_that_providers_refuse_at_the_root_is_described_instead(rig):
    schema = '{"description":"Where.","oneOf":[{"required":["a"]}],"maxProperties":1}'
    await rig.ask("anthropic:m", tools=[ToolDefinition("f", "", schema)])
    assert rig.sent.json["tools"][0]["input_schema"] == {
        "type": "object",
        "properties": {},
        "maxProperties": 1,
        "description": 'Where.\nThe object must also match: {"oneOf":[{"required":["a"]}]}',
    }


def choose(choice):
    return {"tools": [WEATHER], "tool_choice": choice}


def effort(level, **more):
    return {"reasoning_effort": level, **more}


def output(schema, **more):
    return {"output_schema_json": json.dumps(schema), **more}


CHAT, RESPONSES = "openai:gpt-5", "openai-responses:gpt-5"
OLD_CLAUDE, CLAUDE = "anthropic:claude-haiku-4-5-20251001", "anthropic:claude-sonnet-5"
OLD_GEMINI, GEMINI = "gemini:gemini-2.5-flash", "gemini:gemini-3.5-flash"
CALLING, THINKING = "toolConfig.functionCallingConfig", "generationConfig.thinkingConfig"
SETTINGS = [
    ("openai:gpt-4.1", {"temperature": 0.0}, "temperature", 0),
    (CHAT, {"max_output_tokens": 9}, "max_completion_tokens", 9),
    ("openai:llama", {"max_output_tokens": 9}, "max_tokens", 9),
    ("openai:gpt-5.2", effort("xhigh"), "reasoning_effort", "xhigh"),
    (CHAT, choose("required"), "tool_choice", "required"),
    (CHAT, choose("weather"), "tool_choice.function.name", "weather"),
    (CHAT, {"tool_choice": "none"}, "tool_choice", None),
    (CHAT, output(CLOSED), "response_format.json_schema.strict", True),
    (CHAT, output(OPEN), "response_format.json_schema.strict", True),
    (CHAT, output({"type": "object"}), "response_format.json_schema.strict", False),
    (CHAT, output({"type": "array"}), "response_format", None),
    (CHAT, output(True), "response_format", None),
    ("openai:llama", output(CLOSED, tools=[WEATHER]), "response_format", None),
    ("openai:llama", {"cache_key": "s"}, "prompt_cache_key", None),
    (RESPONSES, {}, "store", False),
    ("openai-responses:gpt-4.1", {"temperature": 0.0}, "temperature", 0),
    (RESPONSES, {"max_output_tokens": 1}, "max_output_tokens", 16),
    (RESPONSES, effort("low"), "reasoning", {"effort": "low", "summary": "auto"}),
    (RESPONSES, choose("none"), "tool_choice", "none"),
    (RESPONSES, choose("weather"), "tool_choice.name", "weather"),
    (RESPONSES, output(CLOSED), "text.format.schema", CLOSED),
    (CLAUDE, {}, "cache_control", {"type": "ephemeral"}),
    (CLAUDE, choose("required"), "tool_choice.type", "any"),
    (CLAUDE, choose("none"), "tool_choice.type", "none"),
    (CLAUDE, effort("none"), "thinking.type", "disabled"),
    (CLAUDE, effort("minimal"), "output_config.effort", "low"),
    (CLAUDE, effort("max", temperature=0.0), "thinking.type", "adaptive"),
    (CLAUDE, output(CLOSED), "output_config.format.schema", CLOSED),
    (CLAUDE, output(OPEN), "output_config.format.schema.additionalProperties", False),
    (CLAUDE, output({"type": "object"}), "output_config", None),
    (OLD_CLAUDE, {"temperature": 1.5}, "temperature", 1),
    (OLD_CLAUDE, effort("max"), "thinking.budget_tokens", 48_000),
    (OLD_CLAUDE, effort("high", max_output_tokens=4000), "thinking.budget_tokens", 3000),
    (OLD_CLAUDE, effort("high", max_output_tokens=500), "thinking", None),
    (OLD_CLAUDE, effort("high", **choose("weather")), "thinking", None),
    ("anthropic:claude-sonnet-4-20250514", effort("low"), "thinking.type", "enabled"),
    (GEMINI, {"temperature": 0.0}, "generationConfig.temperature", 0),
    (GEMINI, {"max_output_tokens": 9}, "generationConfig.maxOutputTokens", 9),
    (GEMINI, choose("weather"), CALLING, {"mode": "ANY", "allowedFunctionNames": ["weather"]}),
    (GEMINI, choose("none"), CALLING, {"mode": "NONE"}),
    (GEMINI, effort("low"), THINKING, {"includeThoughts": True, "thinkingLevel": "LOW"}),
    (GEMINI, output(OPEN, tools=[WEATHER]), "generationConfig.responseJsonSchema", OPEN),
    (OLD_GEMINI, effort("none"), THINKING, {"includeThoughts": False, "thinkingBudget": 0}),
    (OLD_GEMINI, output(OPEN, tools=[WEATHER]), "generationConfig.responseJsonSchema", None),
]


@pytest.mark.parametrize(("model", "settings", "path", "expected"), SETTINGS)
async def test_settings_are_put_in_the_providers_terms(rig, model, settings, path, expected):
    await rig.ask(model, **settings)
    found = rig.sent.json
    for key in path.split("."):
        found = found.get(key)
    assert found == expected


@pytest.mark.parametrize("model", [CHAT, RESPONSES])
async def test_each_session_has_its_own_cache_key(rig, scripted, model):
    for session in ("a" * 100, "a" * 100, "b"):
        await rig.ask(model, cache_key=session)
    first, again, other = (request.json["prompt_cache_key"] for request in scripted.requests)
    assert first == again != other


async def test_a_refused_output_schema_is_left_out(rig, scripted, hosted):
    scripted.script(Fail(400, "Schema is too complex"))
    assert (await rig.ask(hosted, **output(CLOSED))).text == "echo: hi"
    assert [b"additionalProperties" in r.body for r in scripted.requests] == [True, False]


async def test_a_lapsed_signature_is_left_out_and_the_session_goes_on(rig, scripted, hosted):
    scripted.script(Say("a", reasoning="Hm."), Fail(400, "Invalid `signature` in `thinking` block"))
    history = [user("hi"), *remembered(await rig.ask(hosted)), user("more")]
    assert (await rig.ask(hosted, *history)).text == "echo: more"
    assert [request.messages[1].signed for request in scripted.requests[1:]] == [True, False]


async def test_a_request_is_not_repeated_once_nothing_is_left_to_leave_out(rig, scripted):
    scripted.respond = lambda received: Fail(400, "Bad schema and bad signature")
    await rig.failure("openai:m", **output(CLOSED))
    assert len(scripted.requests) == 2
