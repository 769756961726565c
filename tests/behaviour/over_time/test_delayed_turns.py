"""`start_time` and `follow_up`: turns that block nothing until their time."""

import pytest

from tests.behaviour.over_time.waits import after, next_result, texts
from tests.support.calls import kinds, of_kind, refused, tool
from tests.support.crashing import crash
from tests.support.plans import ask, calling, ending, outcomes, plan, use
from tests.support.probes import eventually
from tests.support.scripted import Fail, Say
from turnkeep import v1
from turnkeep_server.base import limits

FOLLOWS_UP = {"tools": ["follow_up"]}


@pytest.mark.parametrize("store_url", ["sqlite", "postgres"], indirect=True)
async def test_a_delayed_turn_starts_once_at_its_time_through_a_crash(serve, model):
    first, due = await serve(lease_seconds=1), after(1)
    request = {"task": "later", "start_time": due, "request_id": "r"}
    started = await first.api.Start(**request)
    await crash(first)
    api = (await serve(lease_seconds=1)).api
    assert await api.Start(**request) == started
    with refused("ALREADY_EXISTS", "REQUEST_ID_REUSED"):
        await api.Start(**request | {"start_time": after(60)})
    assert (await api.wait(started.session_id)).output == "echo: later"
    (began,) = [each for each in await api.log(started.session_id) if each.HasField("turn_started")]
    assert began.time.ToMicroseconds() >= due.timestamp() * 1e6 - 1 and len(model.requests) == 1


async def test_it_blocks_nothing_and_can_be_listed_and_withdrawn(server, model):
    api = server.api
    later = await api.Start(task="later", session_key="k", start_time=after(3600))
    assert (await api.status(later.session_id)).state == v1.AGENT_STATE_IDLE
    model.script(Fail(401))
    await api.run("now", session_key="k", on_busy=v1.ON_BUSY_REJECT)
    await api.RetryTurn(session_id=later.session_id)
    assert (await api.wait(later.session_id)).output == "echo: now" and texts(model) == ["now"]
    (listed,) = (await api.ListSessions()).sessions[0].delayed_turns
    assert (listed.turn_id, listed.text) == (later.turn_id, "later")
    (queued,) = (await api.ListTurns(states=[v1.AGENT_STATE_QUEUED])).turns
    assert queued.due_time == listed.start_time and not server.parts.leases.held

    assert not (await api.Interrupt(session_id=later.session_id)).interrupted
    assert (await api.Interrupt(session_id=later.session_id, turn_id=later.turn_id)).interrupted
    assert ending(await api.wait(later.session_id, turn_id=later.turn_id)) == "INTERRUPTED"
    session = await api.status(later.session_id)
    assert (session.state, list(session.delayed_turns)) == (v1.AGENT_STATE_COMPLETED, [])
    await api.run("again", session_key="k")
    assert "later" not in texts(model)


async def test_its_config_is_merged_when_it_is_due_and_a_fork_has_the_turn(api, model):
    part = {"config": {"system_prompt": "Late."}, "merge_config": True}
    later = await api.Start(task="later", session_key="k", start_time=after(1), **part)
    gated = {"client_tools": [tool()], "require_approval": ["add"]}
    await api.run("now", session_key="k", config=gated)
    await api.wait(later.session_id, turn_id=later.turn_id)
    fork = (await api.ForkSession(session_id=later.session_id)).session
    for session in (await api.status(later.session_id), fork):
        assert (session.config.system_prompt, session.config.require_approval) == ("Late.", ["add"])
    await api.run("on", session_id=fork.session_id)
    assert sorted(texts(model)) == ["echo: later", "echo: now", "later", "now", "on"]


async def test_stop_ends_it_and_retention_keeps_it(serve):
    api = (await serve('[store]\nretention = "100ms"')).api
    await api.run(session_key="k")
    later = await api.SendMessage(session_key="k", message="later", start_time=after(3600))
    await api.run()

    async def only_it_is_left():
        return len((await api.ListSessions()).sessions) == 1

    await eventually(only_it_is_left)
    assert not (await api.status(later.session_id)).HasField("expire_time")
    waiting = api.Wait(session_id=later.session_id, turn_id=later.turn_id)
    await api.status(later.session_id)
    await api.Stop(session_id=later.session_id)
    assert ending((await waiting).result) == "STOPPED"


async def test_what_cannot_be_delayed_is_refused(api, monkeypatch):
    for field, fields in [
        ("start_time", {"start_time": after(367 * 86_400)}),
        ("on_busy", {"start_time": after(9), "on_busy": v1.ON_BUSY_STEER}),
        (
            "attempt",
            {"start_time": after(9), "attempt": {"task_id": "t", "dispatch_generation": 1}},
        ),
    ]:
        with refused("INVALID_ARGUMENT", "INVALID_FIELD", field):
            await api.Start(task="hi", **fields)
    past = await api.Start(task="hi", session_key="k", start_time=after(-60))
    assert (await api.wait(past.session_id)).done
    monkeypatch.setattr(limits, "DELAYED_TURNS", 1)
    await api.Start(task="hi", session_key="k", start_time=after(60))
    with refused("RESOURCE_EXHAUSTED", "QUEUE_FULL"):
        await api.Start(task="hi", session_key="k", start_time=after(60))


async def test_a_due_turn_is_not_turned_away_by_its_owners_full_queue(serve, follower):
    api = (await serve("[limits]\nmax_queued_turns = 1")).api
    held = await api.Start(task="hold a", session_key="k")
    later = await api.Start(task="later", session_key="k", start_time=after(0.5))
    await api.Start(task="queued", session_key="k")

    async def has_joined():
        return (await api.status(held.session_id)).queued_turns == 2

    await eventually(has_joined)
    follower.gates["a"].open()
    assert (await api.wait(held.session_id, turn_id=later.turn_id)).output == "echo: later"


async def test_a_follow_up_is_the_agents_own_note_and_keeps_the_context(api, model):
    model.script(calling("follow_up", after_seconds=1, note="ask about it"), Say("I will"))
    model.script(calling("mail"))
    config = FOLLOWS_UP | {"client_tools": [tool("mail", queue="q")]}
    first = await api.run(config=config, context_json='{"customer":7}')
    assert (first.output, outcomes(first)) == ("I will", ["RETURNED"])
    assert (await api.PollToolCall(queue="q")).context_json == '{"customer":7}'
    assert "your own note" in texts(model)[-1] and texts(model)[-1].endswith("ask about it")
    origins = [each.origin for each in of_kind(await api.log(first.session_id), "user_message")]
    assert origins == [v1.MESSAGE_ORIGIN_CALLER, v1.MESSAGE_ORIGIN_FOLLOW_UP]


async def test_follow_ups_are_bounded_in_number_and_refused_in_a_subagent(serve):
    api = (await serve('[agents.helper]\ntools = ["follow_up"]')).api
    note = use("follow_up", after_seconds=600, note="n")
    soon = use("follow_up", after_seconds=0, note="n")
    config = {"tools": ["follow_up", "agent:helper"]}
    result = await api.run(plan(soon, *[note] * 11, ask("helper", plan(note))), config=config)
    assert outcomes(result) == ["NOT_RUN", *["RETURNED"] * 10, "NOT_RUN", "RETURNED"]
    assert "a subagent cannot" in result.output
    assert len((await api.status(result.session_id)).delayed_turns) == 10


async def test_a_chain_of_follow_ups_ends_until_the_caller_writes(api, model, monkeypatch):
    monkeypatch.setattr(limits, "FOLLOW_UPS_IN_A_ROW", 1)
    again = calling("follow_up", after_seconds=1, note="again")
    model.respond = lambda sent: Say("ok") if sent.messages[-1].role == "tool" else again
    first = await api.run(config=FOLLOWS_UP)
    await next_result(api, first.session_id, first.last_sequence)
    assert "until the user writes" in texts(model)[-1]
    assert kinds(await api.log(first.session_id)).count("user_message") == 2
    assert outcomes(await api.run(session_id=first.session_id)) == ["RETURNED"]
