"""Provider options, streamed arguments and web search, from the request to the result."""

import json

import pytest

from tests.support.calls import of_kind, read_until, refused, tool
from tests.support.scripted import FORMATS, Fail, Gate, Say, Use, Verbatim, searches
from tests.support.scripted.frames import frame
from turnkeep import v1


async def test_options_reach_the_provider_and_cannot_take_over_the_request(api, model):
    for provider in FORMATS:
        config = {"model": f"{provider}:m", "provider_options_json": '{"service_tier":"flex"}'}
        assert (await api.run(config=config)).output == "echo: hi"
        assert model.requests[-1].json["service_tier"] == "flex"
    for key in ("model", "messages", "tools", "stream", "api_key", "systemInstruction"):
        with refused("INVALID_ARGUMENT", "INVALID_FIELD", "config.provider_options_json"):
            await api.run(config={"provider_options_json": json.dumps({key: "x"})})
    assert len(model.requests) == len(FORMATS)


def chat_call(finish=None, **function):
    delta = {"tool_calls": [{"index": 0, "function": function}]}
    return {"choices": [{"delta": delta, "finish_reason": finish}]}


def responses_item(stage, **fields):
    item = {"type": "function_call", "call_id": "x", "name": "add", **fields}
    return {"type": f"response.output_item.{stage}", "item": item}


def claude_delta(text):
    return {"type": "content_block_delta", "delta": {"partial_json": text}}


def vertex_call(path, number, finish=None, **call):
    call["partialArgs"] = [{"jsonPath": path, "numberValue": number}]
    return {
        "candidates": [{"content": {"parts": [{"functionCall": call}]}, "finishReason": finish}]
    }


BEGUN, REST = '{"a":1', ',"b":2}'
HALVES = {
    "openai": ([chat_call(name="add", arguments=BEGUN)], [chat_call("stop", arguments=REST)]),
    "openai-responses": (
        [
            responses_item("added"),
            {"type": "response.function_call_arguments.delta", "delta": BEGUN},
        ],
        [responses_item("done", arguments=BEGUN + REST), {"type": "response.completed"}],
    ),
    "anthropic": (
        [
            {"type": "content_block_start", "content_block": {"type": "tool_use", "name": "add"}},
            claude_delta(BEGUN),
        ],
        [claude_delta(REST), {"type": "message_stop"}],
    ),
    "gemini": (
        [vertex_call("$.a", 1, name="add", willContinue=True)],
        [vertex_call("$.b", 2, "STOP")],
    ),
}


@pytest.mark.parametrize("provider", FORMATS)
async def test_a_reader_sees_arguments_before_the_call_is_whole(api, model, provider):
    first, second = (b"".join(map(frame, events)) for events in HALVES[provider])
    model.script(Verbatim(first, gate := Gate(), second))
    stream = api.RunStream(task="hi", config={"model": f"{provider}:m", "client_tools": [tool()]})
    delta = (await read_until(stream, "tool_call_delta"))[-1].tool_call_delta
    assert (delta.index, delta.name, delta.offset, delta.arguments) == (0, "add", 0, BEGUN)
    gate.open()
    [reply] = of_kind(await read_until(stream, "assistant_message"), "assistant_message")
    assert (reply.message_id, reply.tool_calls[0].arguments_json) == (
        delta.message_id,
        BEGUN + REST,
    )
    stream.cancel()


@pytest.mark.parametrize("provider", ["anthropic", "openai-responses", "gemini"])
async def test_an_answer_from_a_search_has_its_citations(api, model, provider):
    model.script(*searches.searching(provider))
    result = await api.run(config={"model": f"{provider}:m", "tools": ["web_search"]})
    assert (model.requests[0].may_search, model.requests[0].tools) == (True, [])
    assert (result.output, result.usage.web_searches, result.iterations) == (searches.ANSWER, 1, 1)
    [cited] = result.citations
    assert (cited.url, cited.title) == (searches.URL, searches.TITLE)
    assert result.output.encode()[cited.start_offset : cited.end_offset] == searches.CITED.encode()

    assert (await api.run("more", session_id=result.session_id)).output == "echo: more"
    assert len(model.requests[-1].messages[1].searches) == 2


async def test_lapsed_reasoning_costs_a_session_one_request(api, model):
    thoughtful = Say("a", reasoning="Hm.")
    model.script(
        thoughtful, Fail(400, "The block is bound to a different conversation"), thoughtful
    )
    for _ in range(3):
        result = await api.run(session_key="k", config={"model": "anthropic:claude-opus-5-5"})
        assert result.state == v1.AGENT_STATE_COMPLETED
    assert len(model.requests) == 4
    assert [message.signed for message in model.requests[-1].messages[1::2]] == [False, True]


TIERED = """
[providers.gemini]
context_windows = { m = 4000 }
prices.m = { input = 1, output = 0, tiers = [{ above = 3000, input = 100, output = 0 }] }
"""


async def test_a_resumed_replys_prompt_is_not_taken_for_a_longer_one(serve, model):
    api = (await serve(TIERED)).api
    paused = {"finishReason": "CONTINUATION", "continuationToken": "dG9r"}
    first = Verbatim(frame({"candidates": [paused], "usageMetadata": {"promptTokenCount": 2000}}))
    model.script(first, Say("whole", usage=(2000, 5, 0, 0)))
    result = await api.run("word " * 1600, config={"model": "gemini:m"})
    assert (result.usage.input_tokens, result.usage.cost_micros) == (4000, 4000)
    await api.run("more", session_id=result.session_id)
    assert of_kind(await api.log(result.session_id), "compacted") == []


async def test_a_refused_input_goes_to_the_fallbacks_and_then_out_of_later_prompts(api, model):
    config = {"model": "anthropic:a", "fallback_models": ["anthropic:b"], "client_tools": [tool()]}
    model.script(Say("I", finish="refusal"), Say("spare"))
    answered = await api.run("one", session_key="k", config=config)
    assert (answered.output, [each.model for each in model.requests]) == ("spare", ["a", "b"])

    refusals = [Say(finish="refusal")] * 2
    model.script(*refusals, Say(calls=[Use("add")]), *refusals)
    assert (await api.run("bad", session_key="k")).stop_reason == v1.STOP_REASON_REFUSAL
    waiting = await api.run("two", session_key="k")
    await api.answer(waiting.session_id, waiting.pending_tool_calls[0], "a bad result")
    assert (await api.wait(waiting.session_id)).stop_reason == v1.STOP_REASON_REFUSAL
    fork = (await api.ForkSession(session_id=waiting.session_id)).session
    for session_id in (waiting.session_id, fork.session_id):
        assert (await api.run("three", session_id=session_id)).state == v1.AGENT_STATE_COMPLETED
        sent = model.requests[-1].body
        assert b"bad" not in sent and b"one" in sent and b"two" in sent
