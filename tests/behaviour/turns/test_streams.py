"""Streams: no gap, no repeat, and a definite end."""

import itertools

import grpc
import pytest

from tests.support.calls import kinds, of_kind, read_all, read_until, tool
from tests.support.scripted import Gate, Say, Use
from turnkeep_server.base import limits


def stored(events):
    return [event for event in events if event.sequence]


def text_of(events):
    return "".join(delta.text for delta in of_kind(events, "delta"))


@pytest.mark.parametrize("rejoin_by", ["Watch", "RunStream"])
async def test_a_stream_cancelled_after_any_event_is_rejoined_by_cursor(api, model, rejoin_by):
    model.respond = lambda sent: Say("a", "b", calls=[] if sent.messages[1:] else [Use("unknown")])
    for count in itertools.count(1):
        request = {"task": "hi", "request_id": f"request-{count}"}
        stream = api.RunStream(**request)
        responses = [await stream.read() for _ in range(count)]
        stream.cancel()
        seen, cursor = [response.event for response in responses], responses[-1].cursor
        session_id = seen[0].session_id
        if rejoin_by == "Watch":
            rest = await read_all(api.Watch(session_id=session_id, after_sequence=cursor))
        else:
            rest = await read_all(api.RunStream(**request, after_sequence=cursor))
        assert stored(seen + rest) == (await api.log(session_id))[1:]
        if seen[-1].HasField("turn_finished"):
            break
    assert count > 10 and len(model.requests) == 2 * count


async def test_a_stream_that_attaches_mid_message_first_gets_what_it_missed(api, model):
    said = "é€\U0001f600" * 40_000
    model.script(Say(said, gate := Gate(), "end"))
    first = api.RunStream(task="hi")
    session_id = (await read_until(first, "delta"))[-1].session_id
    late = api.Watch(session_id=session_id, after_sequence=4)
    events = await read_until(late, "delta")
    gate.open()
    events += await read_all(late)
    offset = 0
    for delta in of_kind(events, "delta"):
        assert delta.offset == offset and len(delta.text.encode()) <= limits.DELTA_BYTES
        offset += len(delta.text.encode())
    assert text_of(events) == said + "end"


async def test_a_reader_that_stalls_holds_nobody_up_and_misses_nothing(api, model):
    said = "x" * 12_000_000
    model.script(Say(gate := Gate(), said))
    stalled = api.RunStream(task="hi")
    session_id = (await read_until(stalled, "iteration_started"))[-1].session_id
    gate.open()
    assert (await api.wait(session_id)).done
    assert text_of(await read_all(stalled)) == said


async def test_skip_deltas_sends_only_stored_events(api, model):
    model.script(Say("a", gate := Gate(), "b"))
    stream = api.RunStream(task="hi", skip_deltas=True)
    events = await read_until(stream, "iteration_started")
    await gate.reached()
    watch = api.Watch(session_id=events[0].session_id, skip_deltas=True)
    watched = await read_until(watch, "iteration_started")
    gate.open()
    events, watched = events + await read_all(stream), watched + await read_all(watch)
    assert events == watched[1:] == stored(events)


async def test_run_stream_shows_its_own_turn_and_watch_shows_them_all(api, model):
    model.script(Say(calls=[Use("add")]), Say("first"), Say("second"))
    waiting = await api.run(config={"client_tools": [tool()]})
    queued = api.RunStream(task="next", session_id=waiting.session_id)
    own = await read_until(queued, "user_message")
    watch = api.Watch(session_id=waiting.session_id)
    everything = await read_until(watch, "state_changed")
    await api.answer(waiting.session_id, waiting.pending_tool_calls[0])
    own, everything = own + await read_all(queued), everything + await read_all(watch)
    assert stored(everything) == await api.log(waiting.session_id)
    assert stored(own) == [e for e in stored(everything) if e.turn_id == own[0].turn_id]
    assert (text_of(own), text_of(everything)) == ("second", "firstsecond")


async def test_follow_stays_open_between_turns_until_the_session_stops(api):
    session_id = (await api.run()).session_id
    watch = api.Watch(session_id=session_id, follow=True)
    assert "delta" not in kinds(await read_until(watch, "turn_finished"))
    await api.SendMessage(session_id=session_id, message="more")
    assert text_of(await read_until(watch, "turn_finished")) == "echo: more"
    await api.Stop(session_id=session_id)
    assert kinds(await read_all(watch)) == ["state_changed"]
    assert await watch.code() == grpc.StatusCode.OK
