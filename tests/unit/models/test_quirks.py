"""A request is fitted to its model: from the table at once, or else from one refusal."""

import hashlib
import io
import json
import re

import pytest
from PIL import Image
from structlog.testing import capture_logs

from tests.support.scripted import ErrorFrame, Fail, Say, Use
from tests.support.scripted.received import Violation
from tests.support.scripted.refusals import check_roles
from tests.unit.models.rig import WEATHER, remembered, user
from turnkeep import v1
from turnkeep_server.config.providers import ProviderConfig
from turnkeep_server.core.log.conversation.messages import Call, Media, Message
from turnkeep_server.models.model import ToolDefinition
from turnkeep_server.models.quirks.table import EFFORTS, quirks_of

SCHEMA = '{"type":"object","properties":{"n":{"type":"integer"}}}'
CALL = Call("call_0123456789abcdef", "weather", "{}")
GPTS = "gpt-4.1 o3 gpt-5 gpt-5.1 gpt-5.4 gpt-5.6-sol gpt-6-astra gpt-6.2-sol gpt-6.3-astra"
CLAUDES = "haiku-4-5 opus-4-6 opus-4-7 sonnet-5 sonnet-5-5 opus-5-5 sonnet-5-6 haiku-5-5 fable-5-1"
GEMINIS = "2.5-flash 2.5-pro 3.1-pro-preview 3.5-flash 3.7-flash 4-argon"
MODELS = [
    *(f"{prefix}:{name}" for prefix in ("openai", "openai-responses") for name in GPTS.split()),
    *(f"anthropic:claude-{name}" for name in CLAUDES.split()),
    *(f"gemini:gemini-{name}" for name in GEMINIS.split()),
    *("openai:mistral-small", "openai:deepseek-reasoner", "openai:deepseek-v4-pro"),
]


def picture(name="a.png", size=(1, 1)):
    Image.new("RGB", size).save(file := io.BytesIO(), "PNG")
    return Media("image/png", name, data=file.getvalue())


def awkward_history():
    """As interruptions, steering and another model's calls leave it."""
    return [
        *(user("one"), user("two"), Message("assistant", "three")),
        Message("assistant", "four", calls=(CALL,), model="other:m"),
        Message("tool", "five", (picture(),), answers=CALL, model="other:m"),
        user("six"),
    ]


async def test_no_setting_is_refused_by_a_known_model(rig, scripted):
    for model in MODELS:
        for effort in ("", *EFFORTS):
            more = {"tools": [WEATHER], "tool_choice": "required"} if effort != "low" else {}
            settings = {"temperature": 0.5, "output_schema_json": SCHEMA, **more}
            await rig.ask(model, *awkward_history(), reasoning_effort=effort, **settings)
    assert len(scripted.requests) == len(MODELS) * (len(EFFORTS) + 1)


@pytest.mark.parametrize(
    ("model", "effort", "sent"),
    [
        ("anthropic:claude-opus-5-5", "none", '"effort":"low"'),
        ("anthropic:claude-sonnet-5-5", "none", '"thinking":{"type":"between_tools"}'),
        ("anthropic:us.anthropic.claude-opus-4-6-v1", "xhigh", '"effort":"max"'),
        ("anthropic:claude-opus-4-6", "", '"max_tokens":128000'),
        ("anthropic:claude-haiku-4-5", "", '"max_tokens":64000'),
        ("anthropic:claude-sonnet-4-20250514", "", '"max_tokens":32000'),
        ("openai:gpt-5.4", "minimal", '"reasoning_effort":"low"'),
        ("openai:gpt-5.4", "", '"temperature":0.5'),
        ("openai:gpt-5.6-sol", "none", '"temperature":0.5'),
        ("openai:gpt-5.6-sol", "max", '"reasoning_effort":"xhigh"'),
        ("openai-responses:gpt-5.6-sol", "max", '"effort":"max"'),
        ("openai-responses:gpt-6.2-sol", "", '"input":[{"type":"message","role":"system"'),
        ("openai-responses:gpt-6-sol", "", '"instructions":"Be brief."'),
        ("gemini:gemini-3.5-flash", "none", '"MINIMAL"'),
        ("gemini:gemini-3.7-flash", "none", '"LOW"'),
        ("gemini:gemini-3.5-flash", "max", '"HIGH"'),
        ("gemini:gemini-2.5-pro", "none", '"thinkingBudget":512'),
    ],
)
async def test_a_setting_becomes_the_nearest_that_is_taken(rig, model, effort, sent):
    await rig.ask(model, reasoning_effort=effort, temperature=0.5, system="Be brief.")
    assert sent in rig.sent.body.decode()
    assert rig.sent.system == "Be brief."


async def test_a_setting_that_is_left_out_is_logged_once(rig):
    with capture_logs() as logs:
        for _ in range(2):
            await rig.ask("anthropic:claude-sonnet-5", temperature=0.5)
    assert [(log["setting"], log["outcome"]) for log in logs] == [("temperature", "left out")]


def test_a_host_is_known_by_its_name_or_by_the_prefix():
    assert quirks_of("x:m", "api.deepseek.com", "openai").reasoning_on_calls
    assert quirks_of("deepseek:m", "127.0.0.1", "openai").reasoning_on_calls
    on_azure = [quirks_of(f"azure:{m}", "a.openai.azure.com", "openai") for m in ("m", "Mistral-3")]
    assert [each.max_tokens_field for each in on_azure] == ["max_completion_tokens", "max_tokens"]
    streams = [
        quirks_of("x:gemini-3.5-flash", host, "gemini").takes("streamFunctionCallArguments")
        for host in ("us-east1-aiplatform.googleapis.com", "generativelanguage.googleapis.com")
    ]
    assert streams == [True, False]


async def test_a_tool_that_cannot_be_forced_is_asked_for_and_the_words_stay(rig, scripted):
    model = "anthropic:claude-opus-5-5"
    scripted.script(Say(calls=[Use("weather")]))
    reply = await rig.ask(model, tools=[WEATHER], tool_choice="weather")
    [asked] = rig.sent.json["messages"]
    assert "Call the tool weather" in rig.sent.last_user_text
    await rig.ask(model, user("hi"), *remembered(reply), tools=[WEATHER])
    assert rig.sent.json["messages"][0] == asked


async def test_too_many_tools_are_refused_before_the_call(rig, scripted):
    tools = [ToolDefinition(f"t{number}", "", "{}") for number in range(129)]
    assert "at most 128 tools" in str(await rig.failure("openai:gpt-5", tools=tools))
    assert scripted.requests == []
    await rig.ask("openai:gpt-5", tools=tools[:128])


async def test_claude_behind_openrouter_gets_cache_breakpoints(rig, scripted):
    provider = ProviderConfig(format="openai", base_url=scripted.url)
    rig.configure(providers={"openrouter": provider})
    await rig.ask("openrouter:anthropic/claude-sonnet-5", *awkward_history(), system="Be brief.")
    marked = ["cache_control" in json.dumps(each) for each in rig.sent.json["messages"]]
    assert marked == [True, *[False] * (len(marked) - 2), True]


CHAT, RESPONSES, CLAUDE, GEMINI = "openai:m", "openai-responses:m", "anthropic:m", "gemini:m"
NEW_CLAUDE = "anthropic:claude-opus-5"
SUPPORTED = "Unsupported value: 'max' is not supported. Supported values are: 'low' and 'high'."
UNVERIFIED = "Your organization must be verified to generate reasoning summaries."
# The model and its settings; then what is refused, in which words, and what is sent in its place.
REFUSALS = [
    (CHAT, {"temperature": 0.5}, "temperature", "`temperature` is deprecated for this model", ""),
    (CHAT, {"reasoning_effort": "max"}, '"max"', SUPPORTED, '"reasoning_effort":"high"'),
    (CHAT, {"reasoning_effort": "low"}, "effort", "Unrecognized argument: reasoning_effort", ""),
    (CHAT, {"max_output_tokens": 9}, '"max_tokens', "Use 'max_completion_tokens' instead.", ":9"),
    (CHAT, {}, "stream_options", "stream_options: Extra inputs are not permitted", ""),
    (CHAT, {}, CALL.id, "Tool call IDs should be alphanumeric strings with length 9!", ""),
    (CHAT, {}, "^(?!.*reasoning_content)", "Missing `reasoning_content` field", ""),
    (
        CHAT,
        {"output_schema_json": SCHEMA},
        "json_schema",
        "This response_format type is unavailable now",
        "json_object",
    ),
    (
        CHAT,
        {"tools": [WEATHER], "tool_choice": "required"},
        '"required"',
        'only "auto" is supported for tool_choice',
        "Call one of",
    ),
    (RESPONSES, {"reasoning_effort": "low"}, '"summary"', UNVERIFIED, '"effort":"low"'),
    (CLAUDE, {"output_schema_json": SCHEMA}, "json_schema", "Schema is too complex", ""),
    (CLAUDE, {}, "32000", "max_tokens: 32000 > 8192, which is the maximum", '"max_tokens":8192'),
    (
        CLAUDE,
        {"tools": [WEATHER]},
        "eager",
        "tools.0.custom.eager_input_streaming: Extra inputs are not permitted",
        "",
    ),
    (
        CLAUDE,
        {"reasoning_effort": "low"},
        "budget",
        '"thinking.type.enabled" is not supported',
        "adaptive",
    ),
    (
        NEW_CLAUDE,
        {"reasoning_effort": "none"},
        "disabled",
        '"thinking.type.disabled" is not supported',
        '"effort":"low"',
    ),
    (
        "anthropic:claude-next",
        {"reasoning_effort": "none"},
        "disabled",
        'Use {"type": "between_tools"}',
        "between_tools",
    ),
    (
        GEMINI,
        {"reasoning_effort": "none"},
        "MINIMAL",
        "Thinking level MINIMAL is not supported",
        "LOW",
    ),
]


@pytest.mark.parametrize("in_stream", [False, True])
@pytest.mark.parametrize(("model", "settings", "refused", "words", "instead"), REFUSALS)
async def test_one_refusal_is_enough(
    rig, scripted, model, settings, refused, words, instead, in_stream
):
    refusal = Say("half", ErrorFrame(400, words)) if in_stream else Fail(400, words)
    scripted.respond = lambda r: refusal if re.search(refused, r.body.decode()) else Say("a")
    for _ in range(2):
        assert (await rig.ask(model, *awkward_history(), **settings)).text == "a"
    assert len(scripted.requests) == 3
    assert instead in rig.sent.body.decode()


async def test_what_did_not_help_or_came_of_one_callers_options_is_not_remembered(rig, scripted):
    refusal = Fail(400, "Invalid schema: 'temperature is not supported'")
    scripted.script(refusal, refusal, Say("a"), refusal, Say("b"))
    await rig.ask(CHAT, temperature=0.5, output_schema_json=SCHEMA)
    await rig.ask(CHAT, temperature=0.5, options_json='{"top_p":0.5}')
    await rig.ask(CHAT, temperature=0.5)
    assert (len(scripted.requests), rig.sent.json["temperature"]) == (6, 0.5)


async def test_roles_take_turns_for_a_model_that_insists(rig, scripted, hosted):
    def respond(received):
        try:
            check_roles(received)
        except Violation as violation:
            return Fail(400, str(violation))
        return Say("fine")

    scripted.respond = respond
    for _ in range(2):
        await rig.ask(hosted, *awkward_history())
    assert len(scripted.requests) == 3
    said = " ".join(message.text for message in rig.sent.messages)
    assert re.search("one.*two.*three.*four.*five.*six", said, re.DOTALL)
    assert rig.sent.messages[-1].attachments == ["image/png"]


@pytest.mark.parametrize(
    ("words", "requests"),
    [
        ("At most 4 images are allowed in one request", 3),
        ("messages.5.content: Too many images in request: 6, maximum allowed: 4.", 3),
        ("Request contains 6 images, limit is 4", 3),
        ("Image limit exceeded: 6 > 4", 3),
        ("Too many images", 4),
    ],
)
async def test_the_oldest_images_give_way(rig, scripted, hosted, words, requests):
    def images(received):
        return sum(len(message.attachments) for message in received.messages)

    scripted.respond = lambda received: Fail(400, words) if images(received) > 4 else Say("seen")
    history = [user("first", picture("old.png")), *awkward_history(), user("", *[picture()] * 4)]
    for _ in range(2):
        await rig.ask(hosted, *history)
    assert (len(scripted.requests), len(rig.sent.messages[-1].attachments)) == (requests, 4)
    assert "(old.png) is left out" in rig.sent.messages[0].text


async def test_an_image_too_large_for_claude_is_scaled_the_same_way_each_time(rig, scripted):
    tall, wide = picture(size=(90, 9000)), picture(size=(2001, 20))

    async def sources(*media):
        await rig.ask("anthropic:claude-sonnet-5", user("look", *media))
        return [block["source"]["data"] for block in rig.sent.json["messages"][0]["content"][:2]]

    few, many = await sources(tall, wide), await sources(tall, wide, *[picture()] * 19)
    assert (few[0] == many[0], few[1] == many[1]) == (True, False)
    assert len(scripted.requests) == 2


async def test_stale_thinking_is_dropped_for_good_and_new_thinking_is_kept(rig, scripted):
    def bound_to(received, end):
        before = [received.system, received.json["messages"][:end]]
        return hashlib.sha256(json.dumps(before).encode()).hexdigest()

    def respond(received):
        for index, message in enumerate(received.messages):
            if message.signed and message.reasoning != bound_to(received, index):
                return Fail(400, "The block is bound to a different conversation.")
        return Say("a", reasoning=bound_to(received, None))

    scripted.respond = respond
    history = []
    for system in ("old", "old", "new", "new", "new"):
        rig.configure()  # As after a restart.
        history.append(user("go on"))
        history += remembered(await rig.ask(NEW_CLAUDE, *history, system=system))
    assert len(scripted.requests) == 6
    assert [message.signed for message in rig.sent.messages[1::2]] == [False, False, True, True]


async def test_options_are_merged_over_the_operators_fields(rig, hosted):
    rig.configure(extra_body={"metadata": {"a": 1, "b": 1}}, omit_body=["seed"])
    await rig.ask(hosted, options_json='{"metadata":{"b":2},"seed":1}')
    assert (rig.sent.json["metadata"], "seed" in rig.sent.json) == ({"a": 1, "b": 2}, False)


async def test_options_cannot_take_over_the_request(rig, scripted):
    keys = "model MODEL models messages input contents system_instruction tools stream api_key"
    for key in keys.split():
        error = await rig.failure(CHAT, options_json=json.dumps({key: None}))
        assert (error.reason, key in str(error)) == (v1.ERROR_REASON_PROVIDER_REJECTED, True)
    assert scripted.requests == []
