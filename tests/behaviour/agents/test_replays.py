"""`ReplayTurn` runs a turn again, and nothing that the turn did happens twice."""

import asyncio

import pytest

from tests.support.calls import kinds, of_kind, read_all, refused, tool
from tests.support.crashing import crash
from tests.support.effects import TOOLS
from tests.support.plans import allow, ask, calling, children, ending, outcomes, plan, use
from tests.support.scripted import Say, Use
from tests.support.webhooks import open_feed, take
from turnkeep import v1
from turnkeep_server.base import limits

HANDING_OUT = {"approval_requested", "tool_requested", "tool_queued", "tool_started"}


@pytest.fixture
async def api(serve):
    return (await serve(TOOLS + "[agents.aide]")).api


async def replay(api, of, **fields):
    named = {"session_id": of.session_id, "turn_id": of.turn_id} if of else {}
    started = await api.ReplayTurn(**named, **fields)
    return await api.wait(started.session_id, turn_id=started.turn_id)


async def results_in(api, session_id):
    return [each.result for each in of_kind(await api.log(session_id), "tool_finished")]


async def test_the_refund_is_answered_from_the_log_under_the_new_prompt(api, model, both_stores):
    config = {"tools": ["refund"], "system_prompt": "Be kind.", "temperature": 0.5}
    first = await api.run("hello", config=config, labels={"shop": "a"})
    waiting = await api.run(plan(use("refund", order=7, note="x")), session_id=first.session_id)
    await allow(api, first.session_id, waiting.pending_approvals[0])
    recorded = await api.wait(first.session_id)
    await api.run("later", session_id=first.session_id)
    log, asked = await api.log(first.session_id), model.requests[1]
    feed, _ = await open_feed(api)

    same = Use("refund", '{ "note": "x", "order": 7.0 }')
    model.script(Say(calls=[Use("refund", {"order": 8}), same, same]))
    again = await replay(api, recorded, config={"system_prompt": "Be firm."})
    assert ending(again) == "COMPLETED"
    other, matched, repeated = await results_in(api, again.session_id)
    assert (matched.content, matched.diverged) == (recorded.output, False)
    assert other.diverged and repeated.diverged and other.outcome == v1.TOOL_OUTCOME_NOT_RUN
    told = f"Error: {other.content}"
    assert again.output == " | ".join([told, recorded.output, told])
    assert "did not run" in other.content
    assert HANDING_OUT.isdisjoint(kinds(await api.log(again.session_id)))
    assert model.requests[-2].body == asked.body.replace(b"Be kind.", b"Be firm.").replace(
        first.session_id.encode(), again.session_id.encode()
    )
    assert await api.log(first.session_id) == log

    status = await api.status(again.session_id)
    assert status.is_replay and status.labels == {"shop": "a", "replay": "true"}
    assert status.forked_from_session_id == first.session_id
    assert status.expire_time.seconds - status.state_time.seconds == limits.REPLAY_SECONDS
    assert [each.session_id for each in (await api.ListSessions()).sessions] == [first.session_id]
    assert list((await api.ListSessions(replays=True)).sessions) == [status]
    assert {each.session_id for each in (await api.ListTurns()).turns} == {first.session_id}
    ordinary = await api.run()
    assert (await take(feed, 1))[0].event.session_id == ordinary.session_id
    assert (await api.ReleaseSession(session_id=again.session_id)).released


async def test_no_kind_of_tool_runs_or_waits(api, model, effects):
    client_tools = [tool("own"), tool("job", queue="q"), tool("slow", background=True)]
    names = ["act", "agent:aide", "memory", "ask_user", "follow_up", "web_search"]
    config = v1.AgentConfig(model="anthropic:m", tools=names, client_tools=client_tools)
    recorded = await api.run(config=config, user_id="ann", context_json=effects.context_json)
    everything = [
        *(use(name) for name in ("own", "job", "slow", "act")),
        ask("aide", "help"),
        use("memory", action="save", text="Likes tea"),
        use("ask_user", question="Why?"),
        use("follow_up", after_seconds=1, note="Look."),
    ]
    model.script(Say(calls=[each for name, it in everything for each in calling(name, **it).calls]))
    again = await replay(api, recorded, config={"step_mode": True, "require_approval": ["own"]})
    assert ending(again) == "COMPLETED"
    results = await results_in(api, again.session_id)
    assert [each.diverged for each in results] == [True] * len(everything)
    assert HANDING_OUT.isdisjoint(kinds(await api.log(again.session_id)))
    assert [each.may_search for each in model.requests] == [True, False, False]
    assert not effects.seen and not await children(api, again.session_id)
    assert not (await api.ListMemories(user_id="ann")).memories
    assert not (await api.status(again.session_id)).delayed_turns

    for name, fields in [("SendMessage", {"message": "go on"}), ("ForkSession", {})]:
        with refused("FAILED_PRECONDITION", "REPLAY_UNSUPPORTED"):
            await getattr(api, name)(session_id=again.session_id, **fields)
    await api.EraseUser(user_id="ann")
    with refused("NOT_FOUND", "SESSION_NOT_FOUND"):
        await api.status(again.session_id)


async def test_the_model_is_sent_what_it_was_sent_then(api, model):
    """Memories, files, instructions, a subagent's answer, long results, and a steer."""
    config = {"tools": ["memory", "misbehave", "agent:aide"], "model": "gemini:m"}
    save = plan(use("memory", action="save", text="Likes tea"))
    await api.run(save, config=config, user_id="ann")
    floods = [use("misbehave", how="flood", size=size) for size in (10_000, 300_000)]
    note = v1.Attachment(media_type="text/plain", data=b"a note")
    task = plan(*floods, ask("aide", "hold a"))
    asking = Say(
        calls=[
            c for name, it in [*floods, ask("aide", "hold a")] for c in calling(name, **it).calls
        ]
    )
    model.script(asking)
    started = await api.Start(
        task=task, config=config, user_id="ann", attachments=[note], instructions="In French."
    )
    await model.received(4)
    await api.SendMessage(session_id=started.session_id, message="also", on_busy=v1.ON_BUSY_STEER)
    model.respond.gates["a"].open()
    recorded = await api.wait(started.session_id)
    then = model.requests[-1]
    await api.run(save.replace("tea", "figs"), config=config, user_id="ann")

    model.script(asking)
    again = await replay(api, recorded)
    assert (again.output, outcomes(again)) == (recorded.output, outcomes(recorded))
    assert [(m.role, m.text) for m in model.requests[-1].messages] == [
        (m.role, m.text) for m in then.messages
    ]
    assert b"Likes tea" in then.body and b"also" in then.body


async def test_a_saved_turn_needs_no_session(api, model):
    said = [("USER", "hello"), ("ASSISTANT", "Hi."), ("USER", plan(use("refund", order=7)))]
    saved = v1.SavedTurn(
        messages=[{"role": f"ROLE_{role}", "text": text} for role, text in said],
        calls=[{"name": "refund", "arguments_json": '{"order":7}', "content": "é" * 9000}],
    )
    again = await replay(api, None, saved=saved, config={"tools": ["refund"]})
    assert again.output == "é" * 9000
    assert [each.text for each in model.requests[0].messages] == [text for _, text in said]
    assert not (await api.ListSessions()).sessions
    del saved.messages[-1]
    with refused("INVALID_ARGUMENT", "INVALID_HISTORY", "saved.messages"):
        await api.ReplayTurn(saved=saved)


async def test_a_replay_ends_once_through_a_crash_and_a_repeat(serve, model, both_stores):
    server = await serve(TOOLS, lease_seconds=1)
    task = plan(use("misbehave", how="flood", size=3))
    recorded = await server.api.run(task, config={"tools": ["misbehave"]})
    request = {"session_id": recorded.session_id, "turn_id": recorded.turn_id, "request_id": "r"}
    model.script(calling("misbehave", how="flood", size=3), Say("x", model.respond.gates["never"]))
    started = await server.api.ReplayTurn(**request, priority=v1.PRIORITY_LOW)
    await model.received(4)
    await crash(server)
    api = (await serve(TOOLS, lease_seconds=1)).api
    assert await api.ReplayTurn(**request, priority=v1.PRIORITY_LOW) == started
    assert (await api.wait(started.session_id)).output == "xxx"
    found = kinds(await api.log(started.session_id))
    assert [found.count(each) for each in ("user_message", "tool_finished", "tool_started")] == [
        1,
        1,
        0,
    ]
    with refused("ALREADY_EXISTS", "REQUEST_ID_REUSED"):
        await api.ReplayTurn(**request)


async def test_it_expires_though_its_source_is_kept(serve, monkeypatch, both_stores):
    monkeypatch.setattr(limits, "REPLAY_SECONDS", 0.5)
    api = (await serve()).api
    recorded = await api.run()
    started = await api.ReplayTurn(session_id=recorded.session_id, turn_id=recorded.turn_id)
    with refused("NOT_FOUND", "SESSION_NOT_FOUND"):
        await asyncio.wait_for(read_all(api.Watch(session_id=started.session_id, follow=True)), 30)
    assert await api.status(recorded.session_id)


async def test_only_a_turn_that_ran_and_ended_is_replayed(api, model):
    held = await api.Start(task="hold a")
    queued = await api.Start(task="next", session_id=held.session_id)
    await api.Interrupt(session_id=held.session_id, turn_id=queued.turn_id)
    for turn_id, code, reason in [
        (held.turn_id, "FAILED_PRECONDITION", "TURN_NOT_FINISHED"),
        (queued.turn_id, "FAILED_PRECONDITION", "REPLAY_UNSUPPORTED"),
        ("turn_0", "NOT_FOUND", "TURN_NOT_FOUND"),
    ]:
        with refused(code, reason):
            await api.ReplayTurn(session_id=held.session_id, turn_id=turn_id)
    model.respond.gates["a"].open()
    await api.wait(held.session_id)
    with refused("FAILED_PRECONDITION", "BACKEND_UNSUPPORTED"):
        await replay(api, held, config={"backend": "codex"})
    assert not (await api.ListSessions(replays=True)).sessions
