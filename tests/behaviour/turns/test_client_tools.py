"""Tools that the caller runs."""

import asyncio

import pytest

from tests.support.calls import of_kind, read_all, read_until, refused, tool
from tests.support.scripted import Say, Use
from turnkeep import v1


@pytest.fixture
async def waiting(api, model):
    model.script(Say(calls=[Use("add", {"n": n}) for n in range(3)]), Say("done"))
    return await api.run(config={"client_tools": [tool()]})


def answers(*calls):
    return [{"tool_call_id": call.id, "content": call.arguments_json} for call in calls]


async def test_results_come_in_any_order_and_reach_the_model_in_call_order(api, model, waiting):
    first, second, third = calls = waiting.pending_tool_calls
    assert not any(call.id.startswith("scripted") for call in calls)
    session = await api.answer(waiting.session_id, third, third.arguments_json)
    assert (session.state, session.pending_tool_calls) == (v1.AGENT_STATE_WAITING_TOOL, calls[:2])
    await api.SubmitToolResult(session_id=waiting.session_id, results=answers(second, first))
    result = await api.wait(waiting.session_id)
    assert [m.text for m in model.requests[1].messages[2:]] == [c.arguments_json for c in calls]
    assert (result.output, result.iterations, len(result.tool_calls)) == ("done", 2, 3)
    assert {(r.name, r.outcome) for r in result.tool_results} == {("add", v1.TOOL_OUTCOME_RETURNED)}


async def test_a_batch_is_taken_whole_or_not_at_all(api, waiting):
    results = [*answers(*waiting.pending_tool_calls), {"tool_call_id": "scripted_1"}]
    with refused("NOT_FOUND", "TOOL_CALL_NOT_FOUND"):
        await api.SubmitToolResult(session_id=waiting.session_id, results=results)
    assert await api.wait(waiting.session_id) == waiting


async def test_the_same_result_again_is_a_no_op_and_another_is_refused(api, waiting):
    call = waiting.pending_tool_calls[0]
    sessions = await asyncio.gather(*[api.answer(waiting.session_id, call) for _ in range(3)])
    assert {session.last_sequence for session in sessions} == {waiting.last_sequence + 1}
    for different in ({"content": "other"}, {"is_error": True}):
        with refused("ALREADY_EXISTS", "TOOL_RESULT_CONFLICT"):
            await api.answer(waiting.session_id, call, **different)


async def test_the_fields_that_the_server_sets_cannot_be_forged(api, waiting):
    forged = {"name": "other", "outcome": v1.TOOL_OUTCOME_DENIED, "content_blob_id": "blob_1"}
    await api.answer(waiting.session_id, waiting.pending_tool_calls[0], "", **forged)
    (result,) = (await api.wait(waiting.session_id)).tool_results
    assert (result.name, result.content_blob_id) == ("add", "")
    assert result.outcome == v1.TOOL_OUTCOME_RETURNED


async def test_wait_with_a_cursor_returns_only_once_the_turn_has_changed(api, waiting):
    await api.SendMessage(session_id=waiting.session_id, message="another turn's event")
    named = {"session_id": waiting.session_id, "turn_id": waiting.turn_id}
    wait = api.Wait(**named, after_sequence=waiting.last_sequence)
    await api.status(waiting.session_id)
    await api.answer(waiting.session_id, waiting.pending_tool_calls[0])
    assert len((await wait).result.pending_tool_calls) == 2


async def test_an_unanswered_call_times_out_as_unknown_and_the_turn_goes_on(api, model):
    model.script(Say(calls=[Use("quick"), Use("patient")]), Say("done"))
    tools = [tool("quick", timeout={"nanos": 50_000_000}), tool("patient")]
    stream = api.RunStream(task="hi", config={"client_tools": tools})
    events = await read_until(stream, "tool_finished")
    requests = [event for event in events if event.HasField("tool_requested")]
    waits = [e.tool_requested.call.expire_time - e.time for e in requests]
    assert [wait.total_seconds() for wait in waits] == [0.05, 600]
    timed_out = events[-1].tool_finished.result
    assert (timed_out.name, timed_out.outcome) == ("quick", v1.TOOL_OUTCOME_UNKNOWN)
    await api.answer(events[0].session_id, requests[1].tool_requested.call)
    assert of_kind(await read_all(stream), "turn_finished")[0].result.output == "done"
    assert "may or may not" in model.requests[1].messages[2].text
