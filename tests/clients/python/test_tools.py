import asyncio
import json
import threading

import pytest

from tests.support.probes import next_event
from tests.support.scripted import Gate, Say, Use
from turnkeep import v1
from turnkeep.client import AsyncClient, CallError, Decision

PATIENCE = 20


@pytest.fixture
def refund():
    def refund(order: int) -> dict:
        refund.orders.append(order)
        return {"refunded": order}

    refund.orders = []
    return refund


async def test_plain_and_async_tools_run_side_by_side(client, model):
    together = threading.Barrier(9, timeout=PATIENCE)

    def plain(number: int):
        together.wait()
        return number

    async def awaited():
        await asyncio.to_thread(together.wait)
        return "awaited"

    numbers = [2**63 + each for each in range(8)]
    calls = [Use("plain", {"number": number}) for number in numbers]
    model.script(Say(calls=[*calls, Use("awaited")]), Say("done"))
    result = await client.run("hi", tools=[plain, awaited])
    assert result.output == "done"
    assert {each.content for each in result.tool_results} == {*map(str, numbers), "awaited"}


@pytest.mark.parametrize("error", [ValueError("no such order"), SystemExit(1), StopIteration()])
async def test_a_tool_that_raises_becomes_an_error_result(client, model, error):
    def broken():
        raise error

    model.script(Say(calls=[Use("broken")]), Say("sorry"))
    result = await client.stream("hi", tools=[broken]).result()
    assert (result.output, result.tool_results[0].is_error) == ("sorry", True)
    assert type(error).__name__ in model.requests[1].messages[-1].text


async def test_large_arguments_and_results_come_whole(client, model):
    def repeat(text: str):
        return text * 5

    text = "x" * 2**20
    model.script(Say(calls=[Use("repeat", {"text": text})]), Say("done"))
    result = await client.run("hi", tools=[repeat])
    assert result.tool_results[0].content == text * 5
    assert json.loads(result.tool_calls[0].arguments_json) == {"text": text}


async def test_a_result_that_the_server_refuses_becomes_an_error_result(client, model):
    def draw():
        return v1.ToolResult(attachments=[v1.Attachment(media_type="image/png", data=b"no")])

    model.script(Say(calls=[Use("draw")]), Say("done"))
    result = await client.run("hi", tools=[draw])
    assert result.tool_results[0].is_error
    assert result.tool_results[0].content.startswith("The tool ran, but")


async def test_another_client_that_replays_the_turn_runs_no_settled_call(
    connect, server, model, refund
):
    gate = Gate()
    model.script(Say(calls=[Use("refund", {"order": 7})]), Say("a", gate))
    options = {"tools": [refund], "request_id": "r"}
    first = asyncio.ensure_future(connect(server.address).run("hi", **options))
    await gate.reached()
    kinds = []
    async for event in connect(server.address).stream("hi", **options):
        kinds.append(event.WhichOneof("kind"))
        if event.HasField("delta"):
            gate.open()
    await first
    assert "tool_requested" in kinds
    assert refund.orders == [7]


async def test_approvals_allow_deny_and_edit(client, model, refund):
    answers = {
        1: True,
        2: False,
        3: Decision(False, "too late"),
        4: Decision(True, arguments={"order": 2**63 + 1}),
    }
    model.script(Say(calls=[Use("refund", {"order": each}) for each in answers]), Say("done"))
    result = await client.run(
        "hi",
        tools=[refund],
        require_approval="refund",
        approve=lambda call: answers.pop(json.loads(call.arguments_json)["order"]),
    )
    assert (result.output, sorted(refund.orders)) == ("done", [1, 2**63 + 1])
    assert b"too late" in model.requests[1].body


@pytest.mark.parametrize(
    ("answer", "error"),
    [("no", TypeError), (Decision(True, arguments={"order": "x"}), CallError)],
)
async def test_a_bad_decision_is_raised_and_allows_nothing(client, model, refund, answer, error):
    async def approve(call):
        return answer

    model.script(Say(calls=[Use("refund", {"order": 7})]))
    with pytest.raises(error):
        await client.run(
            "hi", session_key="k", tools=[refund], require_approval=["*"], approve=approve
        )
    status = await client.call(client.stub.Status, v1.StatusRequest(session_key="k"))
    assert (len(status.session.pending_approvals), refund.orders) == (1, [])


async def test_run_returns_when_only_someone_else_can_answer_and_goes_on_later(
    client, model, refund
):
    def look():
        return "seen"

    model.script(Say(calls=[Use("look"), Use("refund", {"order": 7})]), Say("done"))
    options = {"tools": [look, refund], "require_approval": ["refund"], "request_id": "r"}
    waiting = await client.run("hi", **options)
    assert (waiting.done, [each.content for each in waiting.tool_results]) == (False, ["seen"])
    allow = v1.ConfirmToolCallRequest(
        session_id=waiting.session_id, tool_call_id=waiting.pending_approvals[0].id, allow=True
    )
    await client.call(client.stub.ConfirmToolCall, allow)
    assert ((await client.run("hi", **options)).output, refund.orders) == ("done", [7])


async def test_run_returns_at_each_pause(client, model, refund):
    model.script(Say(calls=[Use("refund", {"order": 7})]), Say("done"))
    options = {"tools": [refund], "step_mode": True, "request_id": "r"}
    seen = []
    while not (result := await client.run("hi", **options)).done:
        seen.append((result.state, len(refund.orders)))
        await client.call(client.stub.Resume, v1.ResumeRequest(session_id=result.session_id))
    assert seen == [(v1.AGENT_STATE_PAUSED, 0), (v1.AGENT_STATE_PAUSED, 1)]


@pytest.mark.parametrize("ending", ["cancel", "interrupt"])
async def test_an_async_tool_is_cancelled_with_its_turn(server, model, ending):
    started, cancelled = asyncio.Event(), asyncio.Event()

    async def forever():
        started.set()
        try:
            await asyncio.Future()
        finally:
            cancelled.set()

    model.script(Say(calls=[Use("forever")]))
    async with AsyncClient(server.address) as client:
        turn = client.stream("hi", tools=[forever])
        reading = asyncio.create_task(turn.result())
        await started.wait()
        if ending == "cancel":
            reading.cancel()
        else:
            await turn.interrupt()
        await asyncio.wait([reading])
        assert cancelled.is_set()
        assert reading.cancelled() == (ending == "cancel")


async def test_run_returns_behind_another_turns_approval(client, model, refund):
    model.script(Say(calls=[Use("refund", {"order": 7})]))
    first = await client.run("hi", session_key="k", tools=[refund], require_approval=["refund"])
    second = await client.run("more", session_key="k", approve=lambda _: True)
    assert (second.done, second.blocked_by_turn_id, refund.orders) == (False, first.turn_id, [])


@pytest.mark.parametrize("then", ["its result", "a pause"])
async def test_run_waits_behind_another_turns_tool_until(client, server, model, then):
    model.script(Say(calls=[Use("slow")]), Say("first"), Say("second"))
    ahead = await server.api.run(config=v1.AgentConfig(client_tools=[v1.ToolSpec(name="slow")]))
    session = {"session_id": ahead.session_id}
    running = asyncio.ensure_future(client.run("more", **session))
    await next_event(server.api, ahead)
    if then == "a pause":
        await server.api.Pause(**session)
        assert (await running).blocked_by_turn_id == ahead.turn_id
    else:
        result = v1.ToolResult(tool_call_id=ahead.pending_tool_calls[0].id)
        await server.api.SubmitToolResult(results=[result], **session)
        assert (await running).output == "second"
