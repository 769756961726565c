import asyncio
from datetime import timedelta

import pytest

from tests.support.calls import kinds, of_kind, read_until, refused, tool
from tests.support.scripted import Say, Use
from turnkeep import v1

AMOUNT = {"type": "object", "properties": {"amount": {"type": "integer"}}, "required": ["amount"]}
REFUND = Use("refund", {"amount": 90})


def gated(**fields):
    tools = [tool("lookup"), tool("refund", AMOUNT)]
    return v1.AgentConfig(client_tools=tools, **{"require_approval": ["ref*"]} | fields)


async def confirm(api, waiting, index=0, **fields):
    ids = {"session_id": waiting.session_id, "tool_call_id": waiting.pending_approvals[index].id}
    return (await api.ConfirmToolCall(**ids | fields)).session


@pytest.fixture
async def waiting(api, model):
    model.script(Say(calls=[REFUND]))
    return await api.run(config=gated())


async def test_a_gated_call_is_handed_out_only_once_allowed(api, waiting):
    (call,) = waiting.pending_approvals
    assert (waiting.state, waiting.pending_tool_calls) == (v1.AGENT_STATE_WAITING_APPROVAL, [])
    assert (call.name, call.arguments_json) == ("refund", REFUND.text)
    assert call.HasField("expire_time")
    assert "tool_requested" not in kinds(await api.log(waiting.session_id))
    session = await confirm(api, waiting, allow=True, actor="reviewer")
    assert (session.state, session.pending_approvals) == (v1.AGENT_STATE_WAITING_TOOL, [])
    assert [each.id for each in session.pending_tool_calls] == [call.id]
    (decided,) = of_kind(await api.log(waiting.session_id), "approval_decided")
    assert (decided.allow, decided.actor, decided.edited) == (True, "reviewer", False)


async def test_a_denial_reaches_the_model_with_its_reason(api, model, waiting):
    await confirm(api, waiting, allow=False, reason="over the limit")
    (result,) = (await api.wait(waiting.session_id)).tool_results
    assert (result.outcome, result.is_error) == (v1.TOOL_OUTCOME_DENIED, True)
    assert "over the limit" in model.requests[-1].messages[-1].text
    assert "tool_requested" not in kinds(await api.log(waiting.session_id))
    with refused("FAILED_PRECONDITION", "TOOL_CALL_SETTLED"):
        await api.answer(waiting.session_id, waiting.pending_approvals[0])


async def test_edited_arguments_are_handed_out_and_told_to_the_model(api, model, waiting):
    edit = '{"amount":9007199254740993}'
    (call,) = (await confirm(api, waiting, allow=True, arguments_json=edit)).pending_tool_calls
    assert call.arguments_json == edit
    await api.answer(waiting.session_id, call)
    await api.wait(waiting.session_id)
    assert edit in model.requests[-1].last_user_text
    await confirm(api, waiting, allow=True, arguments_json=edit)
    with refused("FAILED_PRECONDITION", "DECISION_CONFLICT"):
        await confirm(api, waiting, allow=True)


async def test_a_bad_decision_is_refused_and_changes_nothing(api, model):
    model.script(Say(calls=[REFUND, Use("lookup")]))
    waiting = await api.run(config=gated())
    before = await api.log(waiting.session_id)
    bad_edit = ("INVALID_ARGUMENT", "INVALID_TOOL_ARGUMENTS", "arguments_json")
    free = waiting.pending_tool_calls[0].id
    for fields, *refusal in [
        ({"allow": None}, "INVALID_ARGUMENT", "DECISION_MISSING", "allow"),
        ({"arguments_json": '{"amount":"all"}'}, *bad_edit),
        ({"arguments_json": '{"amount":'}, *bad_edit),
        ({"arguments_json": "[]"}, *bad_edit),
        ({"allow": False, "arguments_json": REFUND.text}, "INVALID_ARGUMENT", "INVALID_FIELD"),
        ({"tool_call_id": ""}, "INVALID_ARGUMENT", "INVALID_FIELD", "tool_call_id"),
        ({"tool_call_id": "scripted_1"}, "NOT_FOUND", "TOOL_CALL_NOT_FOUND"),
        ({"tool_call_id": free}, "FAILED_PRECONDITION", "APPROVAL_NOT_REQUESTED"),
    ]:
        with refused(*refusal):
            await confirm(api, waiting, **{"allow": True} | fields)
    with refused("FAILED_PRECONDITION", "TOOL_CALL_NOT_HANDED_OUT"):
        await api.answer(waiting.session_id, waiting.pending_approvals[0])
    assert await api.log(waiting.session_id) == before


async def test_of_opposite_decisions_sent_together_one_stands(api, waiting):
    votes = [True, False] * 3
    calls = [confirm(api, waiting, allow=allow) for allow in votes]
    outcomes = await asyncio.gather(*calls, return_exceptions=True)
    (decided,) = of_kind(await api.log(waiting.session_id), "approval_decided")
    accepted = [isinstance(outcome, v1.Session) for outcome in outcomes]
    assert accepted == [allow == decided.allow for allow in votes]
    with refused("FAILED_PRECONDITION", "DECISION_CONFLICT"):
        await confirm(api, waiting, allow=not decided.allow)


async def test_an_interrupt_settles_a_gated_call_as_not_run(api, waiting):
    await api.Interrupt(session_id=waiting.session_id)
    with refused("FAILED_PRECONDITION", "TOOL_CALL_SETTLED"):
        await confirm(api, waiting, allow=True)
    assert (await api.wait(waiting.session_id)).tool_results[0].outcome == v1.TOOL_OUTCOME_NOT_RUN
    assert (await api.run("next", session_id=waiting.session_id)).output == "echo: next"


async def test_an_approval_that_times_out_is_a_denial(api, model):
    model.script(Say(calls=[REFUND]))
    stream = api.RunStream(task="hi", config=gated(approval_timeout=timedelta(milliseconds=20)))
    events = await read_until(stream, "turn_finished")
    (decided,), (finished,) = of_kind(events, "approval_decided"), of_kind(events, "tool_finished")
    assert (decided.allow, decided.timed_out) == (False, True)
    assert finished.result.outcome == v1.TOOL_OUTCOME_DENIED
    assert "in time" in model.requests[-1].messages[-1].text
    with refused("FAILED_PRECONDITION", "DECISION_CONFLICT"):
        await api.ConfirmToolCall(
            session_id=events[0].session_id, tool_call_id=decided.call.id, allow=True
        )


async def test_a_gate_that_matches_no_tool_is_refused(api):
    with refused("INVALID_ARGUMENT", "UNKNOWN_TOOL", "config.require_approval[0]"):
        await api.run(config=gated(require_approval=["refnud"]))
    assert (await api.run(config={"require_approval": ["*"]})).done


async def test_calls_answered_out_of_order_across_a_restart_keep_their_own_state(serve, model):
    model.script(Say(calls=[REFUND, Use("lookup"), Use("refund", {"amount": 5})]))
    server = await serve()
    waiting = await server.api.run(config=gated())
    session_id, (free,) = waiting.session_id, waiting.pending_tool_calls
    assert (waiting.state, len(waiting.pending_approvals)) == (v1.AGENT_STATE_WAITING_TOOL, 2)
    await confirm(server.api, waiting, 1, allow=True)
    await server.api.answer(session_id, free, "found")
    await server.stop()

    api = (await serve()).api
    session = await api.answer(session_id, waiting.pending_approvals[1], "refunded 5")
    assert (session.state, len(model.requests)) == (v1.AGENT_STATE_WAITING_APPROVAL, 1)
    await confirm(api, waiting, 0, allow=False, reason="too much")
    await api.wait(session_id)
    denied, *returned = [message.text for message in model.requests[1].messages[2:]]
    assert "too much" in denied
    assert returned == ["found", "refunded 5"]
    handed_out = of_kind(await api.log(session_id), "tool_requested")
    assert [each.call.name for each in handed_out] == ["lookup", "refund"]


async def test_a_call_allowed_during_a_pause_is_handed_out_on_resume(api, waiting):
    await api.Pause(session_id=waiting.session_id)
    session = await confirm(api, waiting, allow=True)
    assert (session.state, session.pending_tool_calls) == (v1.AGENT_STATE_PAUSED, [])
    assert (await api.Resume(session_id=waiting.session_id)).session.pending_tool_calls


async def test_step_mode_pauses_before_each_iteration(api, model):
    model.script(Say(calls=[Use("lookup")]), Say("done"))
    result = await api.run(config=gated(step_mode=True))
    session_id = result.session_id
    assert (result.state, result.iterations, model.requests) == (v1.AGENT_STATE_PAUSED, 0, [])
    await api.Resume(session_id=session_id)
    (call,) = (await api.wait(session_id)).pending_tool_calls
    await api.Resume(session_id=session_id)  # Not paused, so it grants no step in advance.
    assert (await api.answer(session_id, call)).state == v1.AGENT_STATE_PAUSED
    assert len(model.requests) == 1
    await api.Resume(session_id=session_id)
    assert (await api.wait(session_id)).output == "done"


async def test_a_step_can_be_vetoed(api, model):
    paused = await api.run(config={"step_mode": True})
    await api.Interrupt(session_id=paused.session_id)
    assert (await api.wait(paused.session_id)).state == v1.AGENT_STATE_INTERRUPTED
    assert model.requests == []
