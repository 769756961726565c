"""Streams as particular servers really write them."""

import pytest

from tests.support.scripted import Drop, Gate, Verbatim
from tests.unit.models.rig import Draft, calls_of, chunk, remembered, sse, stream, user
from turnkeep import v1
from turnkeep_server.models.model import Prompt
from turnkeep_server.models.provider import FORMATS
from turnkeep_server.models.quirks.table import Quirks
from turnkeep_server.models.wire.native import Terms
from turnkeep_server.models.wire.stream import ReplyStream


def call(name=None, arguments=None, **place):
    return chunk(tool_calls=[{**place, "function": {"name": name, "arguments": arguments}}])


A, B = '{"n":1}', '{"n":2}'
TWO_CALLS = {
    "no index": [call("a", '{"n"', id="x"), call(None, ":1}"), call("b", B, id="y")],
    "always 0": [call("a", A, id="x", index=0), call("b", B, id="y", index=0)],
    "always 0 and no id": [call("a", A, index=0), call("b", "", index=0), call("", B, index=0)],
    "always 0 and one id": [call("a", A, id="x", index=0), call("b", B, id="x", index=0)],
    "interleaved": [
        *(call("a", "", id="x", index=0), call("b", '{"n"', id="y", index=1)),
        *(call(None, A, index=0), call(None, ":2}", index=1)),
    ],
    "interleaved by id": [
        *(call("a", "", id="x"), call("b", "", id="y")),
        *(call(None, A, id="x"), call(None, B, id="y")),
    ],
    "late id": [
        call("a", '{"n"', index=0),
        call("a", ":1}", id="x", index=0),
        call("b", B, index=1),
    ],
    "empty id": [
        call("a", "", id="x", index=0),
        call("", A, id="", index=0),
        call("b", B, index=1),
    ],
    "objects": [call("a", {"n": 1}, id="x"), call("b", {"n": 2}, id="y")],
    "repeated": [call("a", A, id="x"), call("a", A, id="x"), call("b", B, id="y"), call("b", "")],
}


@pytest.mark.parametrize("deltas", TWO_CALLS.values(), ids=TWO_CALLS)
async def test_call_deltas_are_sorted_into_their_calls(rig, scripted, deltas):
    scripted.script(stream(*deltas, chunk("stop")))
    assert calls_of(await rig.ask("openai:m")) == [("a", {"n": 1}), ("b", {"n": 2})]


async def test_numbers_in_object_arguments_keep_their_digits(rig, scripted):
    exact = '{"id":9007199254740993,"price":0.10000000000000000001}'
    scripted.script(Verbatim(sse(call("a", "@"), "[DONE]").replace(b'"@"', exact.encode())))
    assert (await rig.ask("openai:m")).calls[0].arguments == exact


async def test_chunks_with_no_choices_are_read_for_usage(rig, scripted):
    usage = {"choices": [], "usage": {"prompt_tokens": 3, "completion_tokens": 1}}
    scripted.script(stream({"choices": []}, {}, chunk("stop", content="a"), usage, "[DONE]"))
    assert (await rig.ask("openai:m")).usage == v1.Usage(input_tokens=3, output_tokens=1)


@pytest.mark.parametrize("end", [chunk("stop"), "[DONE]"])
async def test_a_finish_reason_or_done_alone_is_a_proper_end(rig, scripted, end):
    scripted.script(stream(chunk(content="a"), end))
    assert (await rig.ask("openai:m")).text == "a"


async def test_a_connection_broken_after_the_finish_reason_costs_nothing(rig, scripted):
    gate = Gate()

    async def respond(received):
        rig.draft.on_text = lambda text: gate.open()
        return Verbatim(sse(chunk("stop", content="a")), gate, Drop())

    scripted.respond = respond
    assert (await rig.ask("openai:m")).text == "a"
    assert len(scripted.requests) == 1


async def test_a_body_left_open_after_done_is_not_waited_for(rig, scripted):
    scripted.script(Verbatim(sse(chunk(content="a"), "[DONE]"), gate := Gate()))
    assert (await rig.ask("openai:m")).text == "a"
    await gate.abandoned()


CLEAN = (
    'data: {"choices":[{"delta":{"content":"é😀\u2028"}}]}\n\n'
    'data: {"choices":[{"delta":{"content":"\\ud83d"}}]}\n\n'
    'data: {"choices":[{"delta":{"content":"\\ude00"}}]}\n\ndata: [DONE]\n\n'
)
FRAMINGS = {
    "clean": CLEAN,
    "CRLF": CLEAN.replace("\n", "\r\n"),
    "CR": CLEAN.replace("\n", "\r"),
    "no space": CLEAN.replace("data: ", "data:"),
    "comments": ": hello\n\ndata:\n\n" + CLEAN.replace("data: ", "id: 1\n: x\nevent: m\ndata: "),
    "several data lines": CLEAN.replace('"choices":', '"choices":\r\ndata: '),
    "byte order mark": "\ufeff" + CLEAN,
    "no last newline": CLEAN.rstrip(),
}


@pytest.mark.parametrize("text", FRAMINGS.values(), ids=FRAMINGS)
async def test_framing_and_read_boundaries_do_not_matter(rig, scripted, text):
    data = text.encode()
    scripted.script(Verbatim(data))
    assert (await rig.ask("openai:m")).text == "é😀\u2028😀"
    for size in range(1, 70):  # A socket cannot be made to cut its reads in chosen places.
        reading = ReplyStream(FORMATS["openai"], Draft(), Prompt([user("hi")]))
        reading.begin(Quirks())
        for start in range(0, len(data), size):
            reading.feed(data[start : start + size])
        assert reading.end() is None
        assert reading.reply("openai:m", Terms()).text == "é😀\u2028😀"


async def test_bytes_that_are_not_utf8_are_replaced(rig, scripted):
    scripted.script(Verbatim(sse(chunk("stop", content="a@")).replace(b"@", b"\xff")))
    assert (await rig.ask("openai:m")).text == "a\ufffd"


async def test_content_may_be_a_list_with_thinking(rig, scripted):
    thought = {"type": "thinking", "thinking": [{"type": "text", "text": "Hm."}]}
    scripted.script(stream(chunk("stop", content=[thought, {"type": "text", "text": "4"}])))
    reply = await rig.ask("openai:m")
    assert (reply.reasoning, reply.text) == ("Hm.", "4")


async def test_a_refusal_delta_is_a_refusal(rig, scripted):
    scripted.script(stream(chunk("stop", refusal="No.")))
    reply = await rig.ask("openai:m")
    assert (reply.text, reply.stop_reason) == ("No.", v1.STOP_REASON_REFUSAL)


async def test_a_gateways_signed_reasoning_goes_back(rig, scripted):
    detail = {"type": "reasoning.text", "index": 0}
    extra = {"google": {"thought_signature": "c2ln"}}
    scripted.script(
        stream(
            chunk(reasoning="H", reasoning_details=[{**detail, "text": "H"}]),
            chunk(reasoning="m", reasoning_details=[{**detail, "text": "m", "signature": "s"}]),
            call("a", A, id="x", extra_content=extra),
            "[DONE]",
        )
    )
    await rig.ask("openai:m", user("hi"), *remembered(await rig.ask("openai:m")))
    said = rig.sent.json["messages"][1]
    assert said["reasoning_details"] == [{**detail, "text": "Hm", "signature": "s"}]
    assert said["tool_calls"][0]["extra_content"] == extra


async def test_responses_that_come_whole_need_no_deltas(rig, scripted):
    output = [
        {"type": "message", "phase": "commentary", "content": [{"text": "Looking."}]},
        {"type": "function_call", "call_id": "x", "name": "a", "arguments": A},
    ]
    scripted.script(stream({"type": "response.completed", "response": {"output": output}}))
    reply = await rig.ask("openai-responses:m")
    assert (reply.text, calls_of(reply)) == ("Looking.", [("a", {"n": 1})])
    await rig.ask("openai-responses:m", user("hi"), *remembered(reply))
    assert rig.sent.json["input"][1]["phase"] == "commentary"


async def test_responses_items_may_lack_an_index_and_finish_together(rig, scripted):
    def item(stage, call_id, name, arguments):
        fields = {"type": "function_call", "call_id": call_id, "name": name, "arguments": arguments}
        return {"type": f"response.output_item.{stage}", "item": fields}

    added = [item("added", "x", "a", ""), item("added", "y", "b", "")]
    done = [item("done", "x", "a", A), item("done", "y", "b", B)]
    scripted.script(stream(*added, *done, {"type": "response.completed"}))
    assert calls_of(await rig.ask("openai-responses:m")) == [("a", {"n": 1}), ("b", {"n": 2})]


async def test_a_blocked_gemini_prompt_is_a_refusal(rig, scripted):
    scripted.script(stream({"promptFeedback": {"blockReason": "SAFETY"}}))
    assert (await rig.ask("gemini:m")).stop_reason == v1.STOP_REASON_REFUSAL


async def test_anthropic_input_counts_cache_reads_and_writes(rig, scripted):
    usage = {"input_tokens": 1, "cache_read_input_tokens": 10, "cache_creation_input_tokens": 100}
    end = {"delta": {"stop_reason": "end_turn"}, "usage": {"input_tokens": 2, "output_tokens": 5}}
    start = {"type": "message_start", "message": {"usage": usage}}
    usage["cache_creation"] = {"ephemeral_1h_input_tokens": 40}
    text = {"type": "content_block_start", "content_block": {"type": "text", "text": "a"}}
    scripted.script(stream(start, text, {"type": "message_delta", **end}))
    reply = await rig.ask("anthropic:m")
    assert reply.usage == v1.Usage(
        input_tokens=112, cached_input_tokens=10, cache_write_tokens=100, output_tokens=5
    )
    assert reply.bills[0].long_cache_write_tokens == 40


async def test_an_error_frame_with_no_envelope_is_still_an_error(rig, scripted):
    error = {"object": "error", "message": "Bad request.", "code": 400}
    scripted.script(stream(chunk(content="half"), error, "[DONE]"))
    assert (await rig.failure("openai:m")).reason == v1.ERROR_REASON_PROVIDER_REJECTED
