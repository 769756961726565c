"""Calls that the conversation does not wait for."""

import pytest

from tests.behaviour.over_time.waits import next_result, texts
from tests.support import tenants
from tests.support.calls import kinds, of_kind, refused, tool
from tests.support.crashing import crash
from tests.support.mcp_servers import faulty
from tests.support.plans import allow, ask, calling, plan, use
from turnkeep import v1
from turnkeep_server.base import limits

SLOW = """
[tools.act]
python = "tests.support.effects:act"
background = true
[tools.act_again]
python = "tests.support.effects:act"
background = true
idempotent = true
"""


def refunds(*, gated=False, **spec):
    tools = [tool("refund", background=True, **spec)]
    return {"client_tools": tools, "require_approval": ["refund"] * gated}


async def results_of(api, session_id):
    return [each.result for each in of_kind(await api.log(session_id), "tool_finished")]


@pytest.mark.parametrize("store_url", ["sqlite", "postgres"], indirect=True)
async def test_the_conversation_goes_on_while_an_approval_and_a_worker_take_their_time(
    serve, model
):
    first = await serve()
    config = refunds(gated=True, queue="q")
    done = await first.api.run(plan(use("refund", n=1)), config=config, context_json='{"a":1}')
    assert done.state == v1.AGENT_STATE_COMPLETED and done.output.startswith("Pending")
    await first.stop()

    api, session_id = (await serve()).api, done.session_id
    news = await api.run("any news?", session_id=session_id, config={"system_prompt": "No tools."})
    assert news.output == "echo: any news?"
    (listed,) = (await api.ListSessions(has_pending_approvals=True)).sessions
    (call,) = listed.pending_approvals
    assert call.background and listed.background_calls == 1
    await allow(api, session_id, call, arguments_json='{"n":2}')
    taken = await api.PollToolCall(queue="q")
    assert (taken.call.arguments_json, taken.context_json) == ('{"n":2}', '{"a":1}')
    assert not (await api.HeartbeatToolCall(token=taken.token)).cancelled
    for _ in range(2):
        await api.RespondToolCall(token=taken.token, result={"content": "refunded"})
    assert (await api.wait(session_id)).output == "echo: refunded"
    assert f"background call to refund ({call.id})" in texts(model)[-2]
    messages = of_kind(await api.log(session_id), "user_message")
    assert [each.tool_call_id for each in messages] == ["", "", call.id]
    assert messages[-1].origin == v1.MESSAGE_ORIGIN_BACKGROUND_RESULT


async def test_a_denial_and_a_time_out_each_start_a_turn_and_a_late_result_none(api):
    done = await api.run(plan(use("refund")), config=refunds(gated=True))
    (call,) = (await api.status(done.session_id)).pending_approvals
    await api.ConfirmToolCall(session_id=done.session_id, tool_call_id=call.id, allow=False)
    assert "was denied" in (await api.wait(done.session_id)).output

    done = await api.run(plan(use("refund")), config=refunds(timeout={"nanos": 100_000_000}))
    assert "unknown" in (await next_result(api, done.session_id, done.last_sequence)).output
    await api.answer(done.session_id, done.tool_calls[0], "late")
    assert kinds(await api.log(done.session_id)).count("user_message") == 2


async def test_a_result_waits_for_the_turn_in_progress_and_outlives_its_own(api, model, follower):
    done = await api.run(plan(use("refund"), use("refund")), config=refunds(), session_key="k")
    await api.Start(task="hold a", session_key="k")
    await follower.gates["a"].reached()
    await api.answer(done.session_id, done.tool_calls[0], "first")
    await api.answer(done.session_id, done.tool_calls[1], "second")
    withdrawn = (await api.log(done.session_id))[-1].turn_id
    assert (await api.Interrupt(session_id=done.session_id, turn_id=withdrawn)).interrupted
    follower.gates["a"].open()
    await api.run("and?", session_key="k")
    heard = [text for text in texts(model) if text in ("held a", "first", "second")]
    assert heard == ["held a", "first", "second"]


@pytest.mark.parametrize(("name", "runs"), [("act", 1), ("act_again", 2)])
async def test_a_servers_tool_runs_again_after_a_crash_only_if_idempotent(
    serve, effects, name, runs
):
    first = await serve(SLOW)
    session_id = await effects.start(first.api, plan(use(name)))
    done = await first.api.wait(session_id)
    await effects.next()
    assert (await first.api.run("still there?", session_id=session_id)).done
    sequence = (await first.api.status(session_id)).last_sequence
    await crash(first)
    server = await serve(SLOW)
    if runs == 2:
        (await effects.next()).finish("acted")
    result = await next_result(server.api, session_id, sequence)
    assert done.done and ("acted" if runs == 2 else "unknown") in result.output
    assert len(effects.seen) == runs and not server.parts.leases.held


async def test_a_lost_workers_call_is_settled_with_no_turn_active(serve):
    api = (await serve(worker_heartbeat=0.05)).api
    done = await api.run(plan(use("refund")), config=refunds(queue="q"))
    await api.PollToolCall(queue="q")
    assert (
        "stopped answering" in (await next_result(api, done.session_id, done.last_sequence)).output
    )


async def test_stop_settles_them_and_a_fork_never_runs_them(api, model):
    done = await api.run(plan(use("refund")), config=refunds(gated=True, queue="q"))
    fork = (await api.ForkSession(session_id=done.session_id)).session
    assert (fork.background_calls, fork.queued_turns, list(fork.pending_approvals)) == (0, 0, [])
    await api.run("and?", session_id=fork.session_id)
    assert "stays with its source" in texts(model)[-2]

    stopped = (await api.Stop(session_id=done.session_id)).session
    assert (stopped.state, list(stopped.pending_approvals)) == (v1.AGENT_STATE_STOPPED, [])
    (result,) = await results_of(api, done.session_id)
    assert result.outcome == v1.TOOL_OUTCOME_NOT_RUN
    assert kinds(await api.log(done.session_id)).count("user_message") == 1
    with refused("FAILED_PRECONDITION", "TOOL_CALL_SETTLED"):
        await allow(api, done.session_id, done.tool_calls[0])


async def test_past_a_limit_or_in_a_subagent_the_turn_waits_as_usual(serve, monkeypatch):
    api = (
        await serve('[agents.helper]\nclient_tools = [{name = "refund", background = true}]')
    ).api
    waiting = await api.run(
        plan(ask("helper", plan(use("refund")))), config={"tools": ["agent:helper"]}
    )
    assert waiting.state == v1.AGENT_STATE_WAITING_TOOL
    monkeypatch.setattr(limits, "BACKGROUND_CALLS_IN_A_ROW", 1)
    waiting = await api.run(plan(use("refund"), use("refund")), config=refunds())
    session = await api.status(waiting.session_id)
    assert sorted(call.background for call in session.pending_tool_calls) == [False, True]
    assert session.state == v1.AGENT_STATE_WAITING_TOOL


async def test_a_worker_may_read_a_background_calls_large_arguments(serve):
    server = await serve(tenants.TOML, environ=tenants.ENVIRON)
    task = plan(use("refund", note="x" * limits.INLINE_FIELD_BYTES))
    done = await tenants.tenant(server, "acme").run(task, config=refunds(queue="q"))
    worker = tenants.tenant(server, "acme", "work")
    taken = await worker.PollToolCall(queue="q")
    assert b"xxx" in await worker.blob(done.session_id, taken.call.arguments_blob_id)


async def test_a_tool_that_the_server_keeps_dying_in_leaves_the_background(
    serve, effects, model, monkeypatch
):
    monkeypatch.setattr(limits, "BACKGROUND_CRASHES", 1)
    first = await serve(SLOW)
    session_id = await effects.start(first.api, plan(use("act")))
    await first.api.wait(session_id)
    await effects.next()
    model.script(calling("act"))
    await crash(first)
    api = (await serve(SLOW)).api
    await effects.next()
    session = await api.status(session_id)
    assert (session.state, session.background_calls) == (v1.AGENT_STATE_TOOL_CALLING, 0)


async def test_an_mcp_servers_tool_goes_to_the_background(serve):
    api = (await serve(faulty() + 'background = ["echo"]')).api
    done = await api.run(plan(use("kb.echo", text="late")), config={"tools": ["kb.*"]})
    assert done.output.startswith("Pending")
    result = await next_result(api, done.session_id, done.last_sequence)
    assert "late" in result.output


async def test_an_allowed_call_waits_for_a_resume_and_then_for_room(serve, effects, follower):
    api = (await serve(SLOW, max_running_sessions=1)).api
    config = {"require_approval": ["act"], "client_tools": [tool("look")]}
    session_id = await effects.start(api, plan(use("act"), use("look")), **config)
    await api.wait(session_id)
    (call,) = (await api.Pause(session_id=session_id)).session.pending_approvals
    await allow(api, session_id, call)
    await api.Start(task="hold a")
    await follower.gates["a"].reached()
    await api.Resume(session_id=session_id)
    assert "tool_started" not in kinds(await api.log(session_id))
    follower.gates["a"].open()
    assert (await effects.next()).call_id == call.id
