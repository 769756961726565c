"""Named agents, subagents, and turns that someone else has a part in."""

import asyncio

import pytest

from tests.support.scripted import Say, Use
from turnkeep import v1
from turnkeep.context import ToolContext

CLERK = """
[agents.clerk]
system_prompt = "You are the clerk."
client_tools = [{ name = "measure" }]
require_approval = ["measure"]
"""


@pytest.mark.parametrize("how", ["run", "stream"])
async def test_a_subagents_calls_and_approvals_are_answered_on_the_root(serve, connect, model, how):
    client, asked = connect((await serve(CLERK)).address), []

    def measure(text: str, call: ToolContext):
        return f"{len(text)} in {call.session_id}"

    def approve(call):
        asked.append(call)
        return True

    def respond(received):
        if len(received.messages) > 1:
            return Say(received.messages[-1].text)
        if received.system:
            return Say(calls=[Use("measure", {"text": "x" * 300_000})])  # Enough for a blob.
        (subagent,) = received.tools
        return Say(calls=[Use(subagent, {"task": "Measure it."})])

    model.respond = respond
    options = {"tools": ["agent:clerk"], "handlers": [measure], "approve": approve}
    turn = client.run("hi", **options) if how == "run" else client.stream("hi", **options).result()
    result = await turn
    (call,) = asked
    assert call.origin_session_id not in ("", result.session_id)
    assert result.output == f"300000 in {call.origin_session_id}"


async def test_the_options_reach_the_config(serve, connect):
    server = await serve(CLERK)
    budget = v1.Budget(max_total_tokens=1000)
    options = {"agent_id": "clerk", "budget": budget, "fallback_models": "openai:other"}
    result = await connect(server.address).run("hi", **options)
    config = (await server.api.status(result.session_id)).config
    assert (config.system_prompt, config.budget) == ("You are the clerk.", budget)
    assert config.fallback_models == ["openai:other"]


async def test_with_no_callback_a_stream_waits_for_someone_else_to_approve(client, api, model):
    def refund():
        return "refunded"

    model.script(Say(calls=[Use("refund")]), Say("done"))
    turn = client.stream("hi", tools=[refund], require_approval=["refund"], session_key="k")
    reading = asyncio.ensure_future(turn.result())
    await model.received()
    session_id = (await api.Status(session_key="k")).session.session_id
    (call,) = (await api.wait(session_id)).pending_approvals
    await api.ConfirmToolCall(session_id=session_id, tool_call_id=call.id, allow=True)
    assert (await reading).tool_results[0].content == "refunded"
