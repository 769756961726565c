import json

import pytest

from tests.support.calls import kind, kinds, of_kind, read_all, read_until, refused
from tests.support.effects import TOOLS
from tests.support.plans import (
    allow,
    ask,
    calling,
    children,
    ending,
    innermost,
    outcomes,
    plan,
    use,
)
from tests.support.scripted import Fail, Say
from turnkeep import v1
from turnkeep_server.base import limits

AGENTS = f"""
default_agent = "helper"
[agents.helper]
description = "Does odd jobs."
tools = ["agent:helper", "act", "act_again", "refund"]
client_tools = [{{ name = "look" }}]
{TOOLS}
"""
TWO_DEEP = plan(ask("helper", plan(ask("helper", "hold deep"))))


@pytest.fixture
async def api(serve):
    return (await serve(AGENTS)).api


async def descendants(api, session_id):
    found = list(await children(api, session_id))
    for each in found:
        found += await children(api, each.session_id)
    return found


async def test_a_conversation_remembers_across_turns_and_others_do_not(api, model, both_stores):
    first = await api.run(plan(ask("helper", "one"), ask("helper", "two")), labels={"a": "b"})
    assert first.output == "echo: one | echo: two"
    assert b"Does odd jobs." in model.requests[0].body
    await api.run(plan(use("agent:helper", task="three")), session_id=first.session_id)
    await api.run(plan(ask("helper", "four", "other")), session_id=first.session_id)
    seen = {r.last_user_text: [m.text for m in r.messages[::2]] for r in model.requests}
    assert (seen["three"], seen["four"]) == (["one", "two", "three"], ["four"])
    assert [dict(each.labels) for each in await children(api, first.session_id)] == [{"a": "b"}] * 2
    assert len((await api.ListSessions()).sessions) == 1


async def test_conversations_run_side_by_side_and_usage_rolls_up(api, model):
    running = api.Run(task=plan(ask("helper", "hold a", "a"), ask("helper", TWO_DEEP, "b")))
    gates = [model.respond.gates[name] for name in ("a", "deep")]
    for gate in gates:
        await gate.reached()
    for gate in gates:
        gate.open()
    result = (await running).result
    assert result.output == "held a | held deep"
    assert result.usage.input_tokens == 10 * len(model.requests)
    assert (await api.status(result.session_id)).usage == result.usage


async def test_a_stream_shows_every_event_of_every_subagent(api, model):
    model.respond.gates["deep"].open()
    events = await read_all(api.RunStream(task=TWO_DEEP))
    root = events[0].session_id
    for session in await descendants(api, root):
        inner = [e for e in map(innermost, events) if e.session_id == session.session_id]
        assert [e for e in inner if e.sequence] == (await api.log(session.session_id))[1:]
        assert "".join(delta.text for delta in of_kind(inner, "delta")) == "held deep"
    (started,) = of_kind(events, "tool_started")
    assert {each.tool_call_id for each in of_kind(events, "child_event")} == {started.call.id}
    assert "child_event" not in kinds(events)[kinds(events).index("tool_finished") :]
    assert "child_event" not in kinds(await api.log(root))


async def test_a_slow_reader_misses_no_event_of_a_nested_subagent(serve, model, monkeypatch):
    # So each event is sent while the cursor stands at the next, as when a batch fills.
    monkeypatch.setattr("turnkeep_server.sessions.batches.BATCH_BYTES", 0)
    server = await serve(AGENTS)
    session = (await server.api.Start(task=TWO_DEEP, config={"step_mode": True})).session_id
    await server.api.wait(session)
    streams, gate, events = server.parts.sessions.streams, model.respond.gates["deep"], []

    async def read_slowly(batch):
        if not events:
            await server.api.Resume(session_id=session)
            await gate.reached()
        events.extend(batch)
        seen = kinds(map(innermost, events))
        if seen[-1] == "iteration_started" and seen.count("turn_started") == 3:
            await server.api.Interrupt(session_id=session)

    await streams.watch("default", session, read_slowly, after=0, follow=False, deltas=True)
    assert kinds(map(innermost, events)).count("turn_started") == 3
    assert kinds(map(innermost, events)).count("turn_finished") == 3


async def test_a_stream_that_rejoins_gets_a_subagents_text_so_far(serve, model, shared_store):
    one, other = await serve(AGENTS), await serve(AGENTS)
    session = (await one.api.Start(task=TWO_DEEP)).session_id
    await model.respond.gates["deep"].reached()
    streams = [server.api.Watch(session_id=session, after_sequence=2) for server in (one, other)]
    for stream in streams:
        events = await read_until(stream, lambda event: kind(innermost(event)) == "delta")
        assert events[-1].child_event.event.child_event.event.delta.text == "held"
    model.respond.gates["deep"].open()
    for stream in streams:
        rest = await read_all(stream)
        assert kinds(map(innermost, rest)).count("turn_finished") == 3


async def test_approvals_and_client_calls_are_answered_on_the_root(serve, both_stores):
    first = await serve(AGENTS)
    inner = plan(use("refund", order=7), use("look", at="it"))
    waiting = await first.api.run(plan(ask("helper", plan(ask("helper", inner)))))
    (approval,), (call,) = waiting.pending_approvals, waiting.pending_tool_calls
    assert (approval.arguments_json, call.arguments_json) == ('{"order": 7}', '{"at": "it"}')
    await first.stop()
    api, root = (await serve(AGENTS)).api, waiting.session_id
    assert call.origin_session_id == (await descendants(api, root))[-1].session_id
    assert (await api.ListSessions(has_pending_approvals=True)).sessions[0].session_id == root
    for _ in range(2):
        await api.answer(root, call, "seen")
        await api.ConfirmToolCall(session_id=root, tool_call_id=approval.id, allow=False)
    result = await api.wait(root)
    assert "denied" in result.output and result.output.endswith("| seen")
    assert [each.name for each in result.tool_results] == ["agent:helper"]


async def test_the_parents_approvals_bind_its_subagents(api):
    task = plan(ask("helper", plan(use("look"))))
    waiting = await api.run(task, config={"require_approval": ["look"]})
    await allow(api, waiting.session_id, waiting.pending_approvals[0])
    assert ending(await api.wait(waiting.session_id)) == "WAITING_TOOL"


async def test_a_late_result_reaches_the_subagent_that_asked(api, model):
    waiting = await api.run(plan(ask("helper", plan(use("look")))))
    await api.Interrupt(session_id=waiting.session_id)
    await api.answer(waiting.session_id, waiting.pending_tool_calls[0], "after all")
    await api.run(plan(ask("helper", "again")), session_id=waiting.session_id)
    assert [b"after all" in request.body for request in model.requests[-3:]] == [False, True, False]


@pytest.mark.parametrize(("count", "size"), [(1, 300_000), (16, 250_000)])
async def test_large_arguments_can_be_read_on_the_root(api, model, count, size):
    follow, text = model.respond, "x" * size
    large = Say(calls=calling("look", at=text).calls * 2)
    model.respond = lambda request: large if request.last_user_text == "go" else follow(request)
    stream = api.RunStream(task=plan(*(ask("helper", "go", str(n)) for n in range(count))))
    for _ in range(2 * count):
        root = (await read_until(stream, "tool_requested"))[-1].session_id
    pending = (await api.wait(root)).pending_tool_calls
    assert pending == (await api.status(root)).pending_tool_calls and len(pending) == 2 * count
    for call in pending:
        whole = call.arguments_json or await api.blob(root, call.arguments_blob_id)
        assert json.loads(whole) == {"at": text}


async def test_a_large_answer_reaches_the_parent(api, model):
    model.script(calling("agent:helper", task="hi"), Say(answer := "y" * 300_000))
    result = await api.run()
    blob_id = result.tool_results[0].content_blob_id
    assert await api.blob(result.session_id, blob_id) == answer.encode()
    assert len(model.requests[-1].messages[-1].text) > 100_000


async def test_following_a_subagent_ends_when_its_root_is_stopped(api):
    root = (await api.run(plan(ask("helper", "one")))).session_id
    (child,) = await children(api, root)
    following = api.Watch(session_id=child.session_id, follow=True)
    await read_until(following, "turn_finished")
    await api.Stop(session_id=root)
    assert await read_all(following) == []


async def test_a_subagent_can_be_read_but_takes_no_commands(api):
    waiting = await api.run(plan(ask("helper", plan(use("look")))))
    (call,) = waiting.pending_tool_calls
    child = call.origin_session_id
    assert (await api.status(child)).parent_session_id == waiting.session_id
    for command, fields in {
        "Run": {"task": "hi"},
        "SendMessage": {"message": "hi"},
        "SubmitToolResult": {"results": [{"tool_call_id": call.id}]},
        "ConfirmToolCall": {"tool_call_id": call.id, "allow": True},
        "AbortAttempt": {"attempt": {"task_id": "t", "dispatch_generation": 1}},
        **{name: {} for name in ("Pause", "Resume", "Interrupt", "Stop", "ReleaseSession")},
    }.items():
        with refused("FAILED_PRECONDITION", "SUBAGENT_SESSION"):
            await getattr(api, command)(session_id=child, **fields)


@pytest.mark.parametrize("command", ["Interrupt", "Stop", "ReleaseSession"])
async def test_an_ending_reaches_the_whole_tree(serve, model, command, both_stores, store_url):
    api = (await serve(AGENTS)).api
    through = api if store_url.startswith("sqlite") else (await serve(AGENTS)).api
    task = plan(ask("helper", plan(ask("helper", "hold deep"))), ask("helper", "queued behind"))
    root = (await api.Start(task=task)).session_id
    await model.respond.gates["deep"].reached()
    tree = [each.session_id for each in await descendants(api, root)]
    await getattr(through, command)(session_id=root)
    await model.respond.gates["deep"].abandoned()
    for session in tree:
        if command == "ReleaseSession":
            with refused("NOT_FOUND", "SESSION_NOT_FOUND"):
                await through.status(session)
        else:
            assert ending(await through.wait(session)) == "INTERRUPTED"
    if command == "Interrupt":
        assert (await api.run(plan(ask("helper", "on")), session_id=root)).output == "echo: on"


async def test_a_pause_reaches_the_whole_tree(api, model, effects):
    task = plan(ask("helper", plan(ask("helper", plan(use("act"))))))
    root = await effects.start(api, task, tools=())
    effect = await effects.next()
    assert (await api.Pause(session_id=root)).session.state == v1.AGENT_STATE_TOOL_CALLING
    effect.finish()
    assert (ending(await api.wait(root)), len(model.requests)) == ("PAUSED", 3)
    assert [each.state for each in await descendants(api, root)] == [v1.AGENT_STATE_PAUSED] * 2
    await api.Resume(session_id=root)
    assert (await api.wait(root)).output == "done"


@pytest.mark.parametrize(
    ("budget", "reason", "calls"),
    [
        ({"max_total_tokens": 30}, "TOKEN_BUDGET", 2),
        ({"max_subagent_calls": 0}, "SUBAGENT_BUDGET", 1),
        ({"max_subagent_calls": 1}, "SUBAGENT_BUDGET", 2),
        ({"max_duration": {"seconds": 1}}, "DURATION_BUDGET", 3),
    ],
)
async def test_a_budget_binds_the_whole_tree(api, model, budget, reason, calls):
    result = await api.run(TWO_DEEP, config={"budget": budget})
    assert (ending(result), len(model.requests)) == (reason, calls)
    states = {each.state for each in await descendants(api, result.session_id)}
    assert states <= {v1.AGENT_STATE_INTERRUPTED}


async def test_a_subagent_that_fails_is_an_error_result(api, model):
    model.script(calling("agent:helper", task="hi"), Fail(401))
    result = await api.run()
    assert ending(result) == "COMPLETED" and result.tool_results[0].is_error
    empty = await api.run(plan(ask("helper", " ")))
    assert outcomes(empty) == ["NOT_RUN"]


async def test_depth_is_bounded(api):
    task = "bottom"
    for _ in range(limits.SUBAGENT_DEPTH + 1):
        task = plan(ask("helper", task))
    result = await api.run(task)
    assert "nest only" in result.output
    assert len(await descendants(api, result.session_id)) == limits.SUBAGENT_DEPTH


async def test_fan_out_is_bounded(api, model, monkeypatch):
    at_once = limits.SUBAGENTS_AT_ONCE
    monkeypatch.setattr(limits, "SUBAGENTS_PER_ROOT", at_once + 2)
    task = plan(*(ask("helper", "hold all", str(n)) for n in range(at_once + 3)))
    root = (await api.Start(task=task)).session_id
    await model.received(1 + at_once)
    assert len(await children(api, root)) == at_once
    model.respond.gates["all"].open()
    assert sorted(outcomes(await api.wait(root))) == ["NOT_RUN"] + ["RETURNED"] * (at_once + 2)


async def test_a_tree_goes_on_after_kill_9(spawn, model, effects, both_stores):
    server = await spawn(AGENTS, flags=["--lease-seconds", "1"])
    task = plan(ask("helper", TWO_DEEP, "a"), ask("helper", plan(use("act")), "b"))
    root = await effects.start(server.api, task, tools=())
    await effects.next()
    await model.respond.gates["deep"].reached()
    await server.kill()
    model.respond.gates["deep"].open()
    await server.restart()
    result = await server.api.wait(root)
    assert result.output.startswith("held deep | Error: The outcome of this call is unknown")
    assert len(effects.seen) == 1
    for session in await descendants(server.api, root):
        assert kinds(await server.api.log(session.session_id)).count("turn_finished") == 1
