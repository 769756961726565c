"""`batch_events` shows an end user just what they are shown without it."""

from tests.behaviour.end_users.shop import TOML, busy_chat
from tests.support.calls import events_in, kinds, of_kind, read_all, read_until
from tests.support.scripted import Gate, Say, Use
from tests.support.tenants import end_user, tenant
from turnkeep_server.api.access.chat import boundary
from turnkeep_server.models.wire.names import wire_name
from turnkeep_server.sessions import streams


async def collected(call):
    return [each async for each in call]


async def test_a_log_full_of_secrets_is_shown_alike(guarded, model):
    server = await guarded(TOML)
    ana = await end_user(server, "ana", agent_ids=["support"])
    session_id, _ = await busy_chat(server, ana, model)
    await tenant(server, "acme").Stop(session_id=session_id)
    alone = await read_all(ana.Watch(session_id=session_id))
    responses = await collected(ana.Watch(session_id=session_id, batch_events=True))
    assert events_in(responses) == alone and None in kinds(alone)
    assert responses[-1].cursor == len(alone) and "SECRET" not in str(responses)


async def test_live_reasoning_and_subagents_are_left_out_of_batches(guarded, model):
    ana = await end_user(await guarded(TOML), "ana", agent_ids=["support"])
    ask = Use(wire_name("agent:clerk"), {"task": "SECRET"})
    model.script(
        Say(gate := Gate(), "One", reasoning="SECRET", calls=[ask]),
        Say("SECRET"),
        Say("Two", reasoning="SECRET"),
    )
    stream = ana.RunStream(task="hi", batch_events=True)
    first = await stream.read()
    watch = ana.Watch(session_id=first.events[0].session_id, after_sequence=1)
    alone = await read_until(watch, "user_message")
    gate.open()
    responses = [first]
    while kinds(responses[-1].events)[-1] != "turn_finished":
        responses.append(await stream.read())
    events, alone = events_in(responses), alone + await read_all(watch)
    for event in (*events, *alone):
        event.ClearField("time")  # A delta has that of its sending.
    assert events == alone and "SECRET" not in str(responses)
    assert [delta.text for delta in of_kind(events, "delta")] == ["One", "Two"]


async def test_a_batch_of_hidden_deltas_becomes_a_heartbeat(guarded, model, monkeypatch):
    ana = await end_user(await guarded(), "ana")
    monkeypatch.setattr(streams, "HEARTBEAT_SECONDS", 3600.0)
    monkeypatch.setattr(boundary, "HEARTBEAT_SECONDS", 0.0)
    model.script(Say(Gate(), reasoning="SECRET"))
    stream = ana.RunStream(task="hi", batch_events=True)
    responses = [await stream.read()]
    while kinds(responses[-1].events) != ["heartbeat"]:
        responses.append(await stream.read())
    *before, beat = responses
    assert "delta" not in kinds(events_in(before)) and not beat.HasField("event")
    assert beat.cursor == before[-1].cursor
    assert beat.events[0].session_id == before[0].events[0].session_id
