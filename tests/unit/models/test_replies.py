"""What every wire format makes of a stream."""

import asyncio

import pytest

from tests.support.scripted import FORMATS, Gate, Say, Use
from tests.unit.models.rig import ATTEMPTS, WEATHER, calls_of, remembered, user
from turnkeep import v1
from turnkeep_server.base import limits

WITH_TEXT_ARGUMENTS = ["openai:m", "openai-responses:m", "anthropic:m"]


async def test_text_reasoning_calls_and_usage_arrive(rig, scripted, hosted):
    calls = [Use("weather", {"city": "Oslo"}, id="a"), Use("weather", {"city": "Rome"}, id="b")]
    scripted.script(Say("Let me ", "look.", reasoning="Two.", calls=calls, usage=(90, 30, 64, 7)))
    reply = await rig.ask(hosted, tools=[WEATHER], system="Be brief.")
    assert (reply.text, reply.reasoning) == ("Let me look.", "Two.")
    assert calls_of(reply) == [("weather", {"city": "Oslo"}), ("weather", {"city": "Rome"})]
    assert [call.provider_id for call in reply.calls] == ["a", "b"]
    assert reply.stop_reason == v1.STOP_REASON_TOOL_CALLS
    assert reply.usage == v1.Usage(
        input_tokens=90, output_tokens=30, cached_input_tokens=64, reasoning_tokens=7
    )
    assert b"Let me" not in reply.native
    sent = rig.sent
    assert (sent.model, sent.system, sent.tools) == ("some-model", "Be brief.", ["weather"])


async def test_a_reply_with_nothing_signed_stores_nothing_extra(rig, scripted, hosted):
    scripted.script(Say("Looking.", calls=[Use("weather")]))
    assert (await rig.ask(hosted)).native == b""


async def test_text_reaches_the_draft_before_the_reply_ends(rig, scripted, hosted):
    gate, arrived = Gate(), asyncio.Queue()
    scripted.script(Say(gate, "first", later := Gate(), "second"))
    asking = asyncio.create_task(rig.ask(hosted))
    await gate.reached()
    asking.add_done_callback(arrived.put_nowait)
    rig.draft.on_text = arrived.put_nowait
    gate.open()
    assert await arrived.get() == "first"
    later.open()
    assert (await asking).text == "firstsecond"


@pytest.mark.parametrize(
    ("say", "stop_reason"),
    [
        (Say("a", finish="length"), v1.STOP_REASON_MAX_TOKENS),
        (Say(reasoning="Too long.", finish="length"), v1.STOP_REASON_MAX_TOKENS),
        (Say(finish="refusal"), v1.STOP_REASON_REFUSAL),
        (Say("a", finish="tool_calls"), v1.STOP_REASON_END_TURN),
        (Say(calls=[Use("weather")], finish="stop"), v1.STOP_REASON_TOOL_CALLS),
    ],
)
async def test_the_stop_reason_goes_by_what_was_assembled(rig, scripted, hosted, say, stop_reason):
    scripted.script(say)
    assert (await rig.ask(hosted)).stop_reason == stop_reason
    assert len(scripted.requests) == 1


async def test_calls_of_a_refused_reply_are_dropped(rig, scripted, hosted):
    scripted.script(Say(calls=[Use("weather")], finish="refusal"))
    assert (await rig.ask(hosted)).calls == []


@pytest.mark.parametrize(
    ("model", "finish"),
    [
        ("openai:m", "tool_calls"),
        ("anthropic:m", "tool_calls"),
        ("anthropic:m", "schema_enforcement_failed"),
        ("gemini:m", "OTHER"),
        ("gemini:m", "MALFORMED_FUNCTION_CALL"),
    ],
)
async def test_an_unexplained_empty_reply_is_retried_then_typed(rig, scripted, model, finish):
    scripted.respond = lambda received: Say(finish=finish)
    assert (await rig.failure(model)).reason == v1.ERROR_REASON_PROVIDER_MALFORMED_REPLY
    assert len(scripted.requests) == ATTEMPTS


async def test_a_call_with_no_name_is_retried(rig, scripted, hosted):
    scripted.script(Say(calls=[Use("")]), Say("better"))
    assert (await rig.ask(hosted)).text == "better"


@pytest.mark.parametrize("model", WITH_TEXT_ARGUMENTS)
@pytest.mark.parametrize(("written", "returned"), [('{"path":"a', '{"path":"a'), ("", "{")])
async def test_cut_arguments_are_never_made_valid(rig, scripted, model, written, returned):
    scripted.script(Say(calls=[Use("weather", written)], finish="length"))
    reply = await rig.ask(model)
    assert (reply.stop_reason, reply.calls[0].arguments) == (v1.STOP_REASON_MAX_TOKENS, returned)


async def test_empty_arguments_are_an_empty_object(rig, scripted, hosted):
    scripted.script(Say(calls=[Use("weather", "")]))
    assert (await rig.ask(hosted)).calls[0].arguments == "{}"


@pytest.mark.parametrize("call_id", ["", "same"])
async def test_calls_with_missing_or_reused_ids_stay_apart(rig, scripted, hosted, call_id):
    scripted.script(Say(calls=[Use("weather", {"n": n}, id=call_id) for n in (1, 2)]))
    assert calls_of(await rig.ask(hosted)) == [("weather", {"n": 1}), ("weather", {"n": 2})]


async def test_large_integers_stay_exact_both_ways(rig, scripted, hosted):
    arguments = {"id": 9007199254740993, "huge": 10**30 + 1}
    scripted.script(Say(calls=[Use("weather", arguments)]))
    reply = await rig.ask(hosted)
    await rig.ask(hosted, user("hi"), *remembered(reply))
    assert calls_of(reply) == [("weather", arguments)]
    assert rig.sent.messages[1].calls[0].arguments == arguments


async def test_split_surrogate_pairs_rejoin_and_strays_are_replaced(rig, scripted, hosted):
    calls = [Use("weather", '{"a":"\ud83d\ude00\udc00"}')]
    pieces = ("a\ud83d", "\ude00b\udc00", "\\ud83d", "\ud83d")
    scripted.script(Say(*pieces, reasoning="\ud83d\ude00", calls=calls))
    reply = await rig.ask(hosted)
    assert (reply.text, reply.reasoning) == ("a😀b\ufffd\\ud83d\ufffd", "😀")
    assert calls_of(reply) == [("weather", {"a": "😀\ufffd"})]


@pytest.mark.parametrize("count", [3, 4])
async def test_calls_in_one_reply_are_limited(rig, scripted, hosted, monkeypatch, count):
    monkeypatch.setattr(limits, "CALLS_PER_REPLY", 3)
    scripted.script(Say(calls=[Use("weather")] * count))
    if count == 3:
        assert len((await rig.ask(hosted)).calls) == 3
    else:
        assert "more than 3 tool calls" in str(await rig.failure(hosted))


@pytest.mark.parametrize(
    "say",
    [Say("é" * 6000), Say(reasoning="x" * 11_000), Say(calls=[Use("f", {"a": "x" * 11_000})])],
)
async def test_an_oversized_reply_fails_without_a_retry(rig, scripted, hosted, monkeypatch, say):
    monkeypatch.setattr(limits, "REPLY_BYTES", 10_000)
    scripted.script(say)
    error = await rig.failure(hosted)
    assert (error.reason, error.retryable) == (v1.ERROR_REASON_PROVIDER_MALFORMED_REPLY, False)


async def test_a_five_megabyte_message_goes_out_and_comes_back(rig, hosted):
    text = "x" * 5 * limits.MIB
    assert (await rig.ask(hosted, user(text))).text == "echo: " + text


async def test_calls_share_one_connection(rig, scripted):
    for prefix in [*FORMATS, *FORMATS]:
        await rig.ask(f"{prefix}:m")
    assert len({request.peer for request in scripted.requests}) == 1


async def test_every_interrupt_closes_its_connection(rig, scripted):
    gates = [Gate() for _ in range(150)]  # More than aiohttp's usual pool of 100.
    scripted.script(*(Say("a", gate) for gate in gates))
    prefixes = list(FORMATS)
    tasks = [asyncio.create_task(rig.ask(f"{prefixes[n % 4]}:m")) for n in range(len(gates))]
    for gate in gates:
        await gate.reached()
    for task in tasks:
        task.cancel()
    for gate in gates:
        await gate.abandoned()
    assert all(task.cancelled() for task in tasks)
    assert (await rig.ask("openai:m")).text == "echo: hi"
