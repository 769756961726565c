"""Every RPC, through a replica that does not run the turn."""

import asyncio

import grpc
import pytest

from tests.support.calls import kinds, of_kind, read_all, read_until, refused, tool
from tests.support.probes import mid_reply, name_of
from tests.support.scripted import Gate, Say, Use, Verbatim
from tests.support.scripted.frames import frame
from turnkeep import v1

ATTEMPT = v1.Attempt(task_id="task", attempt_id="a", dispatch_generation=1)


async def test_reads_show_a_turn_that_runs_elsewhere(pair, model):
    here, there = pair
    file = v1.Attachment(media_type="text/plain", name="a.txt", data=b"attached")
    session_id, gate = await mid_reply(here, model, session_key="key", attachments=[file])
    session = (await there.api.Status(session_key="key")).session
    assert (session.state, session.replica) == (v1.AGENT_STATE_RUNNING, name_of(here))
    assert list((await there.api.ListSessions()).sessions) == [session]
    assert (await there.api.CreateSession(session_key="key")).session == session
    log = await there.api.log(session_id)
    assert log == await here.api.log(session_id)
    blob_id = of_kind(log, "user_message")[0].attachments[0].blob_id
    assert await there.api.blob(session_id, blob_id) == b"attached"
    waiting = there.api.Wait(session_id=session_id)
    gate.open()
    assert (await waiting).result.output == "first rest"


async def test_deltas_cross_replicas_while_the_reply_is_written(pair, model):
    here, there = pair
    session_id, gate = await mid_reply(here, model, rest=[" sécond", last := Gate(), " third"])
    stream = there.api.Watch(session_id=session_id)
    events = await read_until(stream, "delta")
    gate.open()
    events += await read_until(stream, "delta")
    last.open()
    events += await read_all(stream)
    deltas = [(delta.offset, delta.text) for delta in of_kind(events, "delta")]
    assert deltas == [(0, "first"), (5, " sécond"), (13, " third")]
    assert [event for event in events if event.sequence] == await here.api.log(session_id)


async def test_a_calls_arguments_cross_replicas_while_they_are_written(pair, model):
    def piece(finish=None, **function):
        delta = {"tool_calls": [{"index": 0, "function": function}]}
        return frame({"choices": [{"delta": delta, "finish_reason": finish}]})

    here, there = pair
    first, second = piece(name="add", arguments='{"é":'), piece(arguments="1")
    gate, last = Gate(), Gate()
    model.script(Verbatim(first, gate, second, last, piece("stop", arguments="}")))
    started = await here.api.Start(task="hi", config={"client_tools": [tool()]})
    stream = there.api.Watch(session_id=started.session_id)
    events = await read_until(stream, "tool_call_delta")
    gate.open()
    events += await read_until(stream, "tool_call_delta")
    last.open()
    deltas = [(d.name, d.offset, d.arguments) for d in of_kind(events, "tool_call_delta")]
    assert deltas == [("add", 0, '{"é":'), ("add", 6, "1")]
    reply = (await read_until(stream, "assistant_message"))[-1].assistant_message
    assert reply.tool_calls[0].arguments_json == '{"é":1}'


async def test_a_follower_gets_the_deltas_of_a_later_turn(pair, model):
    here, there = pair
    session_id = (await here.api.CreateSession()).session.session_id
    stream = there.api.Watch(session_id=session_id, follow=True)
    await read_until(stream, "session_created")
    await mid_reply(here, model, session_id=session_id)
    assert (await read_until(stream, "delta"))[-1].delta.text == "first"


async def test_messages_queue_steer_and_are_rejected(pair, model):
    here, there = pair
    session_id, gate = await mid_reply(here, model)
    with refused("ABORTED", "SESSION_BUSY"):
        await there.api.Start(session_id=session_id, task="no", on_busy=v1.ON_BUSY_REJECT)
    steered = await there.api.SendMessage(
        session_id=session_id, message="steer", on_busy=v1.ON_BUSY_STEER
    )
    queued = there.api.RunStream(session_id=session_id, task="next")
    await read_until(queued, "user_message")
    gate.open()
    assert (await read_all(queued))[-1].turn_finished.result.output == "echo: next"
    assert (await there.api.wait(session_id, turn_id=steered.turn_id)).output == "echo: steer"
    texts = [message.text for message in of_kind(await here.api.log(session_id), "user_message")]
    assert texts == ["hi", "steer", "next"]


async def test_a_turn_is_paused_approved_and_answered_from_either_side(pair, model):
    here, there = pair
    model.script(Say(gate := Gate(), calls=[Use("add")]), Say("done"))
    config = v1.AgentConfig(client_tools=[tool("add")], require_approval=["add"])
    session_id = (await here.api.Start(task="hi", config=config)).session_id
    await gate.reached()
    assert (await there.api.Pause(session_id=session_id)).session.pause_requested
    gate.open()
    assert (await there.api.wait(session_id)).state == v1.AGENT_STATE_PAUSED
    (call,) = (await there.api.Resume(session_id=session_id)).session.pending_approvals
    await here.api.ConfirmToolCall(session_id=session_id, tool_call_id=call.id, allow=True)
    # The other's copy of the session still waits for that approval.
    await there.api.answer(session_id, call, "2")
    assert (await here.api.wait(session_id)).output == "done"


@pytest.mark.parametrize(
    ("method", "fields", "state"),
    [
        ("Interrupt", {}, v1.AGENT_STATE_INTERRUPTED),
        ("AbortAttempt", {"attempt": ATTEMPT}, v1.AGENT_STATE_INTERRUPTED),
        ("Run", {"task": "instead", "on_busy": v1.ON_BUSY_INTERRUPT}, v1.AGENT_STATE_INTERRUPTED),
        ("Stop", {}, v1.AGENT_STATE_STOPPED),
    ],
)
async def test_a_turn_is_ended_with_its_partial_text(pair, model, method, fields, state):
    here, there = pair
    session_id, gate = await mid_reply(here, model, attempt=ATTEMPT)
    await getattr(there.api, method)(session_id=session_id, **fields)
    log = await there.api.log(session_id)
    reply = of_kind(log, "assistant_message")[0]
    assert (reply.text, reply.partial) == ("first", True)
    assert of_kind(log, "turn_finished")[0].result.state == state
    await gate.abandoned()


async def test_a_release_stops_the_turn_and_reaches_every_replica(pair, model):
    here, there = pair
    session_id, gate = await mid_reply(here, model, request_id="first")
    assert (await there.api.ReleaseSession(session_id=session_id)).released
    await gate.abandoned()
    with refused("NOT_FOUND", "SESSION_NOT_FOUND"):
        await here.api.SendMessage(session_id=session_id, message="again")
    with refused("NOT_FOUND", "REQUEST_RELEASED"):
        await here.api.Start(task="hi", request_id="first")
    assert not (await here.api.ListSessions()).sessions


@pytest.mark.parametrize(("on_busy", "admitted"), [(v1.ON_BUSY_QUEUE, 2), (v1.ON_BUSY_REJECT, 1)])
async def test_two_messages_at_once_make_one_active_turn(pair, model, on_busy, admitted):
    gate = Gate()
    model.respond = lambda _: Say(gate, "done")
    answers = {}
    for key in "abcdefgh":
        calls = [each.api.Start(session_key=key, task="hi", on_busy=on_busy) for each in pair]
        answers[key] = await asyncio.gather(*calls, return_exceptions=True)
    gate.open()
    for both in answers.values():
        errors = [each.code() for each in both if isinstance(each, Exception)]
        assert errors == [grpc.StatusCode.ABORTED] * (2 - admitted)
        (session_id,) = {each.session_id for each in both if not isinstance(each, Exception)}
        seen = kinds(await read_all(pair[0].api.Watch(session_id=session_id)))
        turns = [kind for kind in seen if kind.startswith("turn_")]
        assert turns == ["turn_started", "turn_finished"] * admitted


async def test_one_request_sent_to_two_replicas_makes_one_turn(pair, model):
    first, second = await asyncio.gather(*(each.api.run(request_id="once") for each in pair))
    assert first == second
    assert len(model.requests) == len((await pair[0].api.ListSessions()).sessions) == 1


async def test_the_prompt_has_the_same_prefix_on_another_replica(pair, model):
    here, there = pair
    config = v1.AgentConfig(system_prompt="Be brief.", client_tools=[tool("b"), tool("a")])
    session_id = (await here.api.run(config=config)).session_id
    await there.api.run("more", session_id=session_id)
    first, second = (request.json for request in model.requests)
    assert second["tools"] == first["tools"]
    assert second["messages"][:2] == first["messages"]


async def test_an_interrupt_reaches_a_holder_whose_listen_connection_is_down(pair, proxy, model):
    here, there = pair
    proxy.cut_listen()
    session_id, gate = await mid_reply(here, model)
    assert (await there.api.Interrupt(session_id=session_id)).interrupted
    await gate.abandoned()
    assert of_kind(await there.api.log(session_id), "assistant_message")[0].text == "first"
