"""One session, through every protocol."""

import json

import httpx
import openai
import pytest
from a2a.client import ClientConfig, create_client

from tests.behaviour.web import test_a2a as a2a
from tests.behaviour.web import test_mcp as mcp
from tests.behaviour.web.frames import RPC, framed, frames_in
from tests.behaviour.web.openai_sdk.conftest import connect as connect
from tests.behaviour.web.pages.conftest import Page
from tests.support.calls import of_kind
from tests.support.plans import Follower, ending, plan, use
from turnkeep import v1


@pytest.mark.parametrize("names", ["key", "id"])
async def test_a_session_passes_through_every_protocol_and_a_kill(
    spawn, serve_http, model, http, puppets, connect, names
):
    model.respond = Follower()
    is_killed = names == "key"  # Once is enough, and a server in this process starts sooner.
    flags = ["--http", "127.0.0.1:0"]
    server = await (spawn(mcp.AGENTS, flags=flags) if is_killed else serve_http(mcp.AGENTS))
    first = await server.api.run("gRPC", session_key="trip", config={"agent_id": "clerk"})
    name = {"key": "trip", "id": first.session_id}[names]
    field = {f"session_{names}": name}

    answered = await http.post(f"{server.url}{RPC}Run", json={"task": "Connect", **field})
    assert (await answered.json())["result"]["output"] == "echo: Connect"

    streamed = await http.post(
        f"{server.url}{RPC}RunStream",
        data=framed(v1.RunStreamRequest(task="gRPC-Web", **field).SerializeToString()),
        headers={"content-type": "application/grpc-web"},
    )
    *_, (_, last), _ = frames_in(await streamed.read())
    assert v1.RunStreamResponse.FromString(last).event.turn_finished.result.done

    responses = connect(server).responses
    response = await responses.create(model="default", input="Responses", conversation=name)
    assert response.output_text == "echo: Responses"

    async def page_of(client, path):
        opening = [f"{server.url}/{path}/default", name, {}]
        number = await (await http.post(f"{puppets}/new/{client}", json=opening)).json()
        page = Page(http, f"{puppets}/{number}")
        assert "assistant: echo: gRPC" in (await page.load())["lines"]
        return page

    shown = await (await page_of("ag-ui", "ag-ui")).say("AG-UI")
    assert shown["lines"][-1] == "assistant: echo: AG-UI"

    # A page starts a turn that needs an approval. It is given over MCP, to another process.
    await (await page_of("ai 6", "ai-sdk")).say(mcp.REFUND)
    assert ending(await server.api.status(first.session_id)) == "WAITING_APPROVAL"
    if is_killed:
        await server.restart()
    async with mcp.connected(
        server, "auto", elicitation_callback=mcp.User({"allow": True})
    ) as tools:
        refunded = await mcp.told(tools, "", "default", session_key=name)
        assert json.loads(refunded["output"]) == {"refunded": 7}
        assert (await mcp.told(tools, "MCP", "default", session_key=name))["output"] == "echo: MCP"

    async with httpx.AsyncClient(timeout=60) as peer:
        agent = await create_client(f"{server.url}/a2a/default", ClientConfig(httpx_client=peer))
        task = await a2a.send(agent, "A2A", context_id=name)
        assert a2a.summary(task) == ("COMPLETED", "echo: A2A")
        turn = f"{first.session_id}.{refunded['turn_id']}"
        read = await agent.get_task(a2a.types.GetTaskRequest(id=turn))
    assert a2a.summary(read)[1] == refunded["output"]
    assert (await connect(server).responses.retrieve(f"resp_{turn}")).output_text == refunded[
        "output"
    ]

    said = ["gRPC", "Connect", "gRPC-Web", "Responses", "AG-UI", mcp.REFUND, "MCP", "A2A"]
    assert [each.text for each in model.requests[-1].messages if each.role == "user"] == said
    [session] = (await server.api.ListSessions()).sessions
    assert session.config.agent_id == "clerk"
    assert await mcp.turns(server.api) == ["COMPLETED"] * len(said)
    assert len(of_kind(await server.api.log(session.session_id), "tool_started")) == 1


async def test_a_conversation_of_responses_is_one_session_through_each_wait(
    serve_http, model, connect
):
    model.respond = Follower()
    server = await serve_http(mcp.AGENTS)
    create = connect(server, max_retries=0).responses.create

    def send(given, conversation="k", **fields):
        return create(model="clerk", input=given, conversation=conversation, **fields)

    assert (await send(mcp.QUESTION)).output_text == "Which order?"
    assert (await send("seven", {"id": "k"})).output_text == "seven"

    [approval] = (await send(mcp.REFUND)).output
    with pytest.raises(openai.ConflictError):
        await send("something else")
    allowed = {"type": "mcp_approval_response", "approval_request_id": approval.id, "approve": True}
    assert "refunded" in (await send([allowed])).output_text

    [call] = (await send(plan(use("add")), tools=[{"type": "function", "name": "add"}])).output
    output = {"type": "function_call_output", "call_id": call.call_id, "output": "3"}
    assert (await send([output])).output_text == "3"

    for error, refused in [
        (openai.NotFoundError, send("hi", "ses_0")),
        (openai.BadRequestError, send([output], "another")),
        (openai.BadRequestError, send("hi", store=False)),
    ]:
        with pytest.raises(error):
            await refused
    assert [each.session_key for each in (await server.api.ListSessions()).sessions] == ["k"]
    assert await mcp.turns(server.api) == ["COMPLETED"] * 3

    once = {"conversation": "new", "extra_headers": {"idempotency-key": "1"}}
    tries = [await create(model="default", input="hi", **once) for _ in range(2)]
    assert tries[0].id == tries[1].id
