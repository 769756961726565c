import asyncio
import json
import sys

import pytest

from tests.support.calls import kinds, of_kind, refused
from tests.support.effects import TOOLS
from tests.support.outside import ROOT
from tests.support.plans import allow, ask, ending, outcomes, plan, use
from turnkeep import v1
from turnkeep_server.base import limits

SHORT_LEASE = ["--lease-seconds", "1"]
MCP_COMMAND = json.dumps([sys.executable, str(ROOT / "tests/support/faulty_mcp_server.py")])


@pytest.fixture
async def api(serve):
    return (await serve(TOOLS + '[agents.cashier]\ntools = ["refund"]')).api


async def test_calls_are_recorded_and_then_run_side_by_side(api, model, effects):
    session = await effects.start(api, plan(use("act", label="a"), use("act", label="b")))
    a, b = sorted([await effects.next(), await effects.next()], key=lambda effect: effect.label)
    started = of_kind(await api.log(session), "tool_started")
    assert [each.call.id for each in started] == [a.call_id, b.call_id]
    assert (a.session_id, a.owner) == (session, "default")
    assert (await api.status(session)).state == v1.AGENT_STATE_TOOL_CALLING
    with refused("FAILED_PRECONDITION", "TOOL_CALL_NOT_HANDED_OUT"):
        await api.answer(session, started[0].call)
    b.finish("B")
    a.finish("A")
    assert (await api.wait(session)).output == "A | B"
    assert all(b"port" not in request.body for request in model.requests)


@pytest.mark.parametrize(
    ("call", "outcome"),
    [
        (use("misbehave", how="raise"), "RETURNED"),
        (use("misbehave", how="flood", size=17 * limits.MIB), "RETURNED"),
        (use("misbehave", how=1), "NOT_RUN"),
        (use("act_briefly"), "UNKNOWN"),
        (use("act"), "NOT_RUN"),  # The operator's, but not this agent's.
        (ask("cashier", "hi"), "NOT_RUN"),
    ],
)
async def test_a_call_that_goes_wrong_is_an_error_result(api, effects, server_log, call, outcome):
    result = await api.wait(await effects.start(api, plan(call), ["misbehave", "act_briefly"]))
    assert (ending(result), outcomes(result)) == ("COMPLETED", [outcome])
    assert result.tool_results[0].is_error
    assert "hunter2" not in result.output and "Traceback" not in result.output
    server_log[:] = [entry for entry in server_log if "tool" not in entry]


@pytest.mark.parametrize(
    ("config", "task"),
    [
        ({"tools": [pattern]}, plan(use("refund", order=7)))
        for pattern in ("refund", "*", "ref*", "[r]efund")
    ]
    + [
        ({"agent_id": "cashier", "require_approval": []}, plan(use("refund", order=7))),
        ({"tools": ["agent:cashier"]}, plan(ask("cashier", plan(use("refund", order=7))))),
    ],
)
async def test_the_operators_gate_holds_however_the_tool_is_reached(api, config, task):
    waiting = await api.run(task, config=config)
    (call,) = waiting.pending_approvals
    assert (ending(waiting), call.name) == ("WAITING_APPROVAL", "refund")
    with refused("INVALID_ARGUMENT", "INVALID_TOOL_ARGUMENTS"):
        await allow(api, waiting.session_id, call, arguments_json='{"order":"x"}')
    await allow(api, waiting.session_id, call, arguments_json='{"order":8}')
    await api.wait(waiting.session_id)
    events = await api.log(call.origin_session_id or waiting.session_id)
    assert json.loads(of_kind(events, "tool_finished")[0].result.content) == {"refunded": 8}


async def test_a_pause_lets_the_tool_in_flight_finish(api, model, effects):
    session = await effects.start(api, plan(use("act")))
    effect = await effects.next()
    asked = (await api.Pause(session_id=session)).session
    assert (asked.state, asked.pause_requested) == (v1.AGENT_STATE_TOOL_CALLING, True)
    effect.finish()
    paused = await api.wait(session)
    assert (ending(paused), outcomes(paused), len(model.requests)) == ("PAUSED", ["RETURNED"], 1)
    await api.Resume(session_id=session)
    assert (await api.wait(session)).output == "done"


async def test_an_interrupt_does_not_wait_for_a_tool(api, effects):
    session = await effects.start(api, plan(use("act")))
    await effects.next()
    await api.Interrupt(session_id=session)
    assert outcomes(await api.wait(session)) == ["UNKNOWN"]
    assert ending(await api.run(session_id=session)) == "COMPLETED"


async def test_after_kill_9_only_an_idempotent_tool_runs_again(spawn, effects, both_stores):
    server = await spawn(TOOLS, flags=SHORT_LEASE)
    task = plan(use("act", label="once"), use("act_again", label="again"))
    session = await effects.start(server.api, task)
    first = {each.label: each.call_id for each in [await effects.next(), await effects.next()]}
    await server.restart()
    again = await effects.next()
    assert (again.label, again.call_id) == ("again", first["again"])
    again.finish()
    result = await server.api.wait(session)
    assert (outcomes(result), len(effects.seen)) == (["UNKNOWN", "RETURNED"], 3)
    assert "may or may not have taken effect" in result.output


async def test_a_tool_that_blocks_for_three_leases_runs_once(serve, effects, shared_store):
    one, other = await serve(TOOLS, lease_seconds=1), await serve(TOOLS, lease_seconds=1)
    session = await effects.start(one.api, plan(use("act_again")))
    effect = await effects.next()
    await asyncio.sleep(3.2)  # The passing of time is what is tested.
    effect.finish()
    assert (await other.api.wait(session)).output == "done"
    assert kinds(await other.api.log(session)).count("tool_started") == len(effects.seen) == 1


async def test_a_tool_that_kills_the_server_cannot_do_so_for_ever(spawn):
    server = await spawn(TOOLS, flags=SHORT_LEASE)
    config = {"tools": ["*"], "step_mode": True}
    paused = await server.api.run(plan(use("misbehave_again", how="kill")), config=config)
    await asyncio.gather(server.api.Resume(session_id=paused.session_id), return_exceptions=True)
    for _ in range(limits.FATAL_CRASHES):
        assert await server.process.wait() == -9
        await asyncio.gather(server.start(), return_exceptions=True)
    await server.ready()
    result = await server.api.wait(paused.session_id)
    assert (ending(result), outcomes(result)) == ("RECOVERY_EXHAUSTED", ["UNKNOWN"])


async def test_mcp_tools_run_in_a_turn_whatever_their_names(serve):
    server = f"command = {MCP_COMMAND}\n"
    api = (await serve(f'[mcp.a]\n{server}require_approval = ["ec*"]\n[mcp.b]\n{server}')).api
    task = plan(use("b.1.a/b"), use("b." + "x" * 80), use("b.echo", n=1), use("a.echo", n=2))
    waiting = await api.run(task, config={"tools": ["*.*"]})
    (call,) = waiting.pending_approvals
    assert call.name == "a.echo"
    await allow(api, waiting.session_id, call)
    answers = (await api.wait(waiting.session_id)).output.split(" | ")
    expected = [["1.a/b", {}], ["x" * 80, {}], ["echo", {"n": 1}], ["echo", {"n": 2}]]
    assert [json.loads(each) for each in answers] == expected

    died = await api.run(plan(use("b.die")), session_id=waiting.session_id)
    back = await api.run(plan(use("b.echo")), session_id=waiting.session_id)
    assert outcomes(died) + outcomes(back) == ["UNKNOWN", "RETURNED"]


async def test_an_mcp_server_that_is_down_stops_only_its_agents(serve, model, tmp_path):
    program = tmp_path / "kb.py"
    toml = f'[mcp.kb]\ncommand = ["{sys.executable}", "kb.py"]\n[agents.a]\ntools = ["kb.*"]'
    api = (await serve(toml)).api
    assert ending(await api.run()) == "COMPLETED"
    with refused("FAILED_PRECONDITION", "TOOLS_UNAVAILABLE"):
        await api.run(config={"agent_id": "a"})

    program.write_text((ROOT / "tests/support/faulty_mcp_server.py").read_text())
    result = await api.run(plan(use("kb.echo")), config={"agent_id": "a"})
    assert outcomes(result) == ["RETURNED"]

    program.unlink()
    failed = await api.run(plan(use("kb.die")), session_id=result.session_id)
    assert (ending(failed), failed.error.retryable) == ("TOOLS_UNAVAILABLE", True)
    assert all(request.tools for request in model.requests[1:])
