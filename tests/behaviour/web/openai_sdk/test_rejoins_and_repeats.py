"""Responses that are polled, rejoined or sent again, with OpenAI's SDK for Python."""

import asyncio

import openai
import pytest

from tests.behaviour.web.openai_sdk.steps import (
    SHOP,
    TOOLS,
    assistant,
    output,
    sessions,
    text_in,
    until,
    user,
)
from tests.support.scripted import Drop, Fail, Gate, Say, Use


async def test_a_background_response_can_be_polled_and_cancelled(sdk, model):
    model.script(Say("So far", gate := Gate()))
    made = await sdk.responses.create(input="x", background=True)
    stream = await sdk.responses.retrieve(made.id, stream=True)
    await until(stream, "response.output_text.delta")
    assert made.status == (await sdk.responses.retrieve(made.id)).status == "in_progress"
    with pytest.raises(openai.ConflictError, match="has not ended"):
        await sdk.responses.create(input="y", previous_response_id=made.id)
    cancelled = await sdk.responses.cancel(made.id)
    assert (cancelled.status, cancelled.output_text) == ("cancelled", "So far")
    assert (await until(stream, "response.incomplete"))[-1].response.status == "cancelled"
    await gate.abandoned()


async def test_a_rejoin_from_any_event_gives_the_rest_under_the_same_numbers(sdk, model):
    gates = [Gate() for _ in range(3)]
    model.script(
        Fail(500),
        Say("lost", gates[0], Drop()),
        Say("é1", gates[1], "é2", gates[2], "é3", reasoning="Hm.", calls=[Use("add")]),
    )
    stream, live = await sdk.responses.create(input="x", tools=TOOLS, stream=True), []
    for gate in gates:
        live += await until(stream, "response.output_text.delta")
        gate.open()
    live += await until(stream, "response.completed")
    final = live[-1].response
    assert final.output_text == "é1é2é3"
    numbers = [event.sequence_number for event in live]
    assert numbers == sorted(set(numbers))

    def outline(events):
        return [
            (each.sequence_number, each.type, getattr(each, "output_index", None))
            for each in events
            if each.type != "response.output_text.delta"
        ]

    for place, number in enumerate(numbers, 1):
        rejoined = await sdk.responses.retrieve(final.id, stream=True, starting_after=number)
        rest = [event async for event in rejoined]
        assert outline(rest) == outline(live[place:])
        assert text_in(rest) == text_in(live[place:]).replace("lost", "")


async def test_a_stream_is_rejoined_after_a_kill(spawn, connect, model):
    server = await spawn(flags=["--http", "127.0.0.1:0"])
    sdk = connect(server)
    model.script(Say("A lost draft", Gate()), Say("The answer."))
    stream = await sdk.responses.create(input="x", stream=True)
    seen = await until(stream, "response.output_text.delta")
    await server.restart()
    await stream.close()

    made = seen[0].response.id
    after = seen[-1].sequence_number
    rest = [e async for e in await sdk.responses.retrieve(made, stream=True, starting_after=after)]
    assert (rest[0].item.id, rest[0].item.status) == (seen[-1].item_id, "incomplete")
    assert text_in(rest) == rest[-1].response.output_text == "The answer."
    async with sdk.responses.stream(response_id=made, starting_after=after) as replayed:
        assert [e.sequence_number async for e in replayed] == [e.sequence_number for e in rest]


async def test_a_key_makes_every_kind_of_request_safe_to_repeat(web, sdk, model):
    async def twice(key, **fields):
        headers = {"Idempotency-Key": key}
        fields |= {"extra_headers": headers, "user": "ana"}
        first, second = [await sdk.responses.create(**fields) for _ in "12"]
        assert (first.id, first.output) == (second.id, second.output)
        return first

    first = await twice("new", input="one")
    await twice("next", input="two", previous_response_id=first.id)
    await twice("fork", input="two", previous_response_id=first.id)
    await twice("import", input=[user("a"), assistant("b"), user("c")])
    await twice(
        "found", input=[user("a"), assistant("b"), user("c"), assistant("echo: c"), user("d")]
    )
    assert (len(model.requests), len(await sessions(web))) == (5, 3)
    with pytest.raises(openai.ConflictError):
        await sdk.responses.create(input="other", extra_headers={"Idempotency-Key": "new"})


async def test_the_sdk_repeats_nothing_that_may_have_started(serve_http, connect, model):
    server = await serve_http(SHOP)
    sdk = connect(server)
    model.script(Fail(400))
    with pytest.raises(openai.InternalServerError) as failed:
        await sdk.responses.create(input="x")
    assert (failed.value.code, len(model.requests)) == ("provider_rejected", 1)
    made = failed.value.response.headers["x-response-id"]
    assert (await sdk.responses.retrieve(made)).status == "failed"

    retry = {"x-stainless-retry-count": "1"}
    await sdk.responses.create(input="x", extra_headers=retry)
    await sdk.responses.create(
        model="shop", input="x", extra_headers=retry | {"Idempotency-Key": "k"}
    )
    with pytest.raises(openai.ConflictError, match="Idempotency-Key"):
        await sdk.responses.create(model="shop", input="x", extra_headers=retry)


async def test_a_shutdown_is_an_error_which_only_a_key_makes_worth_a_retry(web, connect, model):
    sdk = connect(web, max_retries=0)
    model.respond = lambda _: Say("So far", Gate())
    stream = await sdk.responses.create(input="x", stream=True)
    waits = [
        asyncio.create_task(sdk.responses.create(input="x", extra_headers=headers))
        for headers in ({}, {"Idempotency-Key": "k"})
    ]
    await model.received(3)
    await web.stop()
    with pytest.raises(openai.APIError, match="shutting down"):
        await until(stream, "response.completed")
    errors = await asyncio.gather(*waits, return_exceptions=True)
    assert [each.response.headers["x-should-retry"] for each in errors] == ["false", "true"]


@pytest.mark.parametrize("store_url", ["postgres"], indirect=True)
async def test_one_replica_follows_and_answers_anothers_response(serve_http, connect, model):
    here, there = connect(await serve_http()), connect(await serve_http())
    model.script(Say("One, ", gate := Gate(), "two.", calls=[Use("add")]), Say("Three."))
    async with await here.responses.create(input="x", tools=TOOLS, stream=True) as stream:
        seen = await until(stream, "response.output_text.delta")
    made, after = seen[0].response.id, seen[-1].sequence_number
    rejoined = await there.responses.retrieve(made, stream=True, starting_after=after)
    gate.open()
    rest = [event async for event in rejoined]
    assert text_in(seen + rest) == "One, two."
    answer = [output(rest[-1].response.output[1])]
    final = await there.responses.create(input=answer, previous_response_id=made)
    assert final.output_text == "Three."
