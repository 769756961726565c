"""`batch_events` changes how events are packed into responses, and nothing else."""

import itertools

import aiohttp
import pytest
from google.protobuf import json_format

from tests.behaviour.web.frames import RPC, framed, read_frame
from tests.support.calls import events_in, kind, kinds, of_kind, read_all, tool
from tests.support.scripted import Gate, Say, Use
from turnkeep import v1
from turnkeep_server.base.limits import BATCH_BYTES
from turnkeep_server.models.wire.names import wire_name
from turnkeep_server.sessions import streams


@pytest.fixture
async def server(serve):
    toml = '[agents.helper]\ndescription = "Helps."'
    return await serve(toml, http_listen="127.0.0.1:0")


@pytest.fixture(params=["grpc", "connect_json"])
def batches(request, server):
    """`batches("Watch", session_id=…)` yields the responses of a call that asks for batches."""

    async def over_grpc(name, **fields):
        call = getattr(server.api, name)(batch_events=True, **fields)
        try:
            async for response in call:
                yield response
        finally:
            call.cancel()

    async def over_connect(name, **fields):
        asked = getattr(v1, f"{name}Request")(batch_events=True, **fields)
        body = framed(json_format.MessageToJson(asked).encode())
        url, headers = f"{server.url}{RPC}{name}", {"content-type": "application/connect+json"}
        async with aiohttp.request("POST", url, data=body, headers=headers) as response:
            while not (frame := await read_frame(response))[0]:
                yield json_format.Parse(frame[1], getattr(v1, f"{name}Response")())
            assert frame[1] == b"{}"

    return over_grpc if request.param == "grpc" else over_connect


async def collected(responses):
    return [each async for each in responses]


def stored(events):
    return [event for event in events if event.sequence]


def text_of(events):
    return "".join(delta.text for delta in of_kind(events, "delta"))


def order_of(events):
    """How a text is cut into deltas depends on when it is read."""
    return [name for name, _ in itertools.groupby(kinds(events))]


def two_replies(sent):
    return Say("a", "b", calls=[] if sent.messages[1:] else [Use("unknown")])


async def test_a_live_turn_has_the_same_events_in_fewer_responses(api, model, batches):
    model.respond = two_replies
    alone = await read_all(api.RunStream(task="hi"))
    responses = await collected(batches("RunStream", task="hi"))
    events = events_in(responses)
    assert (order_of(events), text_of(events)) == (order_of(alone), "abab")
    assert stored(events) == (await api.log(events[0].session_id))[1:]
    assert len(responses) < len(stored(events))
    cursor = 0
    for response in responses:
        cursor = max(cursor, *(event.sequence for event in response.events))
        assert response.cursor == cursor and not response.HasField("event")


async def test_a_stored_log_comes_in_one_response(api, batches):
    session_id = (await api.run()).session_id
    alone = await read_all(api.Watch(session_id=session_id, after_sequence=2))
    responses = await collected(batches("Watch", session_id=session_id, after_sequence=2))
    assert responses == [v1.WatchResponse(events=alone, cursor=alone[-1].sequence)]


async def test_a_delta_waits_for_no_other_event(model, batches):
    model.script(Say("a", gate := Gate(), "b"))
    seen = []
    async for response in batches("RunStream", task="hi"):
        seen += response.events
        if text_of(seen) == "a":
            gate.open()
    assert text_of(seen) == "ab"


@pytest.mark.parametrize("rejoin_by", ["Watch", "RunStream"])
async def test_a_stream_left_after_any_response_is_rejoined_by_cursor(
    api, model, batches, rejoin_by
):
    model.respond = two_replies
    for count in itertools.count(1):
        request = {"task": "hi", "request_id": f"request-{count}"}
        stream, responses = batches("RunStream", **request), []
        async for response in stream:
            responses.append(response)
            if len(responses) == count:
                break
        await stream.aclose()
        seen = events_in(responses)
        again = request if rejoin_by == "RunStream" else {"session_id": seen[0].session_id}
        rest = await collected(batches(rejoin_by, **again, after_sequence=responses[-1].cursor))
        assert stored(seen + events_in(rest)) == (await api.log(seen[0].session_id))[1:]
        if kind(seen[-1]) == "turn_finished":
            break
    assert count > 1 and len(model.requests) == 2 * count


async def test_a_batch_is_bounded_and_a_larger_event_goes_alone(api, model, batches):
    sizes = [20_000] * 6 + [BATCH_BYTES + 1, 20_000]
    history = [
        {"role": role, "text": "x" * size}
        for role, size in zip(itertools.cycle((v1.ROLE_USER, v1.ROLE_ASSISTANT)), sizes)
    ]
    session_id = (await api.CreateSession(messages=history)).session.session_id
    model.script(Say("y" * 3 * BATCH_BYTES))
    live = await collected(batches("RunStream", task="hi", session_id=session_id))
    replayed = await collected(batches("Watch", session_id=session_id))
    assert text_of(events_in(live)) == "y" * 3 * BATCH_BYTES
    assert events_in(replayed) == await api.log(session_id)
    assert [len(of_kind(each.events, "message_imported")) for each in replayed[:4]] == [3, 3, 1, 1]
    for responses in (live, replayed):
        larger = [r for r in responses if sum(e.ByteSize() for e in r.events) > BATCH_BYTES]
        assert {len(each.events) for each in larger} == {1}


async def test_a_subagents_events_are_batched_and_leave_the_cursor_alone(api, model, batches):
    call = Use(wire_name("agent:helper"), {"task": "look"})
    model.script(Say(calls=[call]), Say("found"), Say("done"))
    config = {"tools": ["agent:helper"]}
    responses = await collected(batches("RunStream", task="hi", config=config))
    events = events_in(responses)
    inner = [each.event for each in of_kind(events, "child_event")]
    assert stored(inner) == (await api.log(inner[0].session_id))[1:]
    assert (text_of(inner), text_of(events)) == ("found", "done")
    assert "child_event" not in kinds(events)[kinds(events).index("tool_finished") :]
    for count, response in enumerate(responses, 1):
        assert response.cursor == stored(events_in(responses[:count]))[-1].sequence


async def test_a_heartbeat_is_a_batch_of_one_and_leaves_the_cursor_alone(
    api, model, batches, monkeypatch
):
    monkeypatch.setattr(streams, "HEARTBEAT_SECONDS", 0.05)
    model.script(Say(calls=[Use("add")]))
    waiting = await api.run(config={"client_tools": [tool()]})
    stream = batches("Watch", session_id=waiting.session_id, after_sequence=waiting.last_sequence)
    for beat in [await anext(stream), await anext(stream)]:
        assert (kinds(beat.events), beat.cursor) == (["heartbeat"], waiting.last_sequence)
    await stream.aclose()
