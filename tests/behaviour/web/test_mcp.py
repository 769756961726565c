"""Agents as MCP tools, called by the `mcp` package's client in both kinds of revision."""

import asyncio
import contextlib
import json
import os
from pathlib import Path

import httpx2
import pytest
from mcp import Client, MCPError, types
from mcp.client.streamable_http import streamable_http_client

from tests.support import effects, tenants
from tests.support.calls import of_kind
from tests.support.outside import TOOLS, missing
from tests.support.plans import Follower, allow, ending, plan, use
from tests.support.scripted import Drop, Fail, Gate, Say
from turnkeep_server.api.http.mcp import call
from turnkeep_server.sessions import streams

AGENTS = f"""{effects.TOOLS}
[agents.clerk]
description = "Handles refunds."
tools = ["refund", "ask_user"]
[agents.other]
"""
REFUND = plan(use("refund", order=7))
QUESTION = plan(use("ask_user", question="Which order?"))
ENVELOPE = {
    "io.modelcontextprotocol/protocolVersion": "2026-07-28",
    "io.modelcontextprotocol/clientCapabilities": {},
}
both_revisions = pytest.mark.parametrize("mode", ["auto", "legacy"])


@pytest.fixture(autouse=True)
def follower(model, monkeypatch):
    monkeypatch.setattr(call, "RETRY_SECONDS", 0)
    model.respond = Follower()
    return model.respond


@contextlib.asynccontextmanager
async def connected(server, mode, token="", before_request=(), **options):
    headers = {"authorization": f"Bearer {token}"} if token else {}
    hooks = {"request": list(before_request)}
    async with httpx2.AsyncClient(headers=headers, event_hooks=hooks, timeout=60) as http:
        transport = streamable_http_client(f"{server.url}/mcp", http_client=http)
        async with Client(transport, mode=mode, **options) as client:
            assert client.protocol_version == {"auto": "2026-07-28", "legacy": "2025-11-25"}[mode]
            yield client


class User:
    """Fills in forms: each with the next of `answers`, which is its fields or another action."""

    def __init__(self, *answers):
        self.answers, self.asked = list(answers), []

    async def __call__(self, _, form):
        self.asked.append(form.message)
        if isinstance(answer := self.answers.pop(0), str):
            return types.ElicitResult(action=answer)
        return types.ElicitResult(action="accept", content=answer)


async def told(client, task, tool="clerk", meta=None, progress=None, **arguments):
    result = await client.call_tool(
        tool, {"task": task, **arguments}, progress_callback=progress, meta=meta
    )
    fields = result.structured_content
    assert [each.text for each in result.content] == [
        fields[name] for name in ("output", "note") if fields[name]
    ]
    return fields | {"is_error": result.is_error}


async def turns(api):
    return [ending(each) for each in (await api.ListTurns()).turns]


@both_revisions
async def test_an_agent_is_a_tool_with_progress_sessions_and_errors(serve_http, model, mode):
    server, steps = await serve_http(AGENTS), []

    async def progress(number, _, message):
        steps.append((number, message))

    async with connected(server, mode) as client:
        tools = (await client.list_tools()).tools
        assert [each.name for each in tools] == ["clerk", "other"]
        assert tools[0].description == "Handles refunds."
        model.script(Say("a lost draft", Drop()), Say("é" * 140_000))
        first = await told(client, "hi", progress=progress)
        assert (first["output"], first["is_error"]) == ("é" * 140_000, False)
        assert steps[0][1] == "Thinking." and steps == sorted(dict(steps).items())
        again = await told(client, "", session_key=first["session_id"])
        assert again == first

        named = [await told(client, "more", session_key="mine") for _ in range(2)]
        assert named[0]["session_id"] == named[1]["session_id"] != first["session_id"]
        assert named[0]["turn_id"] != named[1]["turn_id"]
        assert (await server.api.status(first["session_id"])).config.agent_id == "clerk"

        model.script(Fail(400, "no good"), Say("half", finish="length"))
        failed, cut = await told(client, "hi"), await told(client, "hi")
        assert failed["is_error"] and "PROVIDER_REJECTED" in failed["note"]
        assert cut["is_error"] and "cut short" in cut["note"]
        for arguments, words in [
            ({}, "task"),
            ({"task": ""}, "is empty"),
            ({"task": "x", "sesion_key": "k"}, "sesion_key"),
            ({"task": "x", "session_key": "ses_0"}, "no such session"),
        ]:
            wrong = await client.call_tool("clerk", arguments)
            assert wrong.is_error and words in wrong.content[0].text
        with pytest.raises(MCPError, match="no agent 'nobody'"):
            await client.call_tool("nobody", {"task": "hi"})


@both_revisions
async def test_approvals_and_questions_are_forms_that_any_replica_takes(serve_http, postgres, mode):
    store = postgres.new_database()
    replicas = [await serve_http(AGENTS, store=store) for _ in range(2)]

    async def to_the_other_replica(request):
        replicas.reverse()
        request.url = httpx2.URL(f"{replicas[0].url}/mcp")

    user = User({"allow": True}, {"allow": False, "reason": "too much"}, {}, "cancel")
    user.answers += [{"answer": "seven"}, "decline", {"allow": True}, {"allow": True}]
    async with connected(
        replicas[0], mode, before_request=[to_the_other_replica], elicitation_callback=user
    ) as client:
        outputs = [(await told(client, task))["output"] for task in [REFUND] * 4 + [QUESTION] * 2]
        both = await told(client, plan(use("refund", order=1), use("refund", order=2)))
    assert json.loads(outputs[0]) == {"refunded": 7} and "too much" in outputs[1]
    assert not any("refunded" in each for each in outputs[1:4])
    assert outputs[4] == "seven" and "chose not to answer" in outputs[5]
    assert both["output"].count("refunded") == 2 and len(user.asked) == 8
    assert "refund" in user.asked[0] and "7" in user.asked[0] and user.asked[4] == "Which order?"
    assert await turns(replicas[0].api) == ["COMPLETED"] * 7


@both_revisions
async def test_a_caller_who_cannot_settle_a_wait_is_told_how_to_come_back(serve_http, mode):
    server = await serve_http(
        f'{AGENTS}[auth]\nallow = ["agent:clerk", "agent:other"]\n{tenants.TOML}' + tenants.UNPACED,
        environ=tenants.ENVIRON,
    )
    backend, user = tenants.tenant(server, "acme"), User()
    token = (await backend.CreateUserToken(user_id="ana", agent_ids=["clerk"])).token
    async with connected(server, mode, token, elicitation_callback=user) as client:
        assert [each.name for each in (await client.list_tools()).tools] == ["clerk"]
        with pytest.raises(MCPError, match="may not"):
            await told(client, "hi", "other")
        waits = await told(client, REFUND)
        assert (waits["state"], waits["is_error"], user.asked) == ("waiting_approval", True, [])
        session_id = waits["session_id"]
        await allow(backend, session_id, (await backend.status(session_id)).pending_approvals[0])
        assert "refunded" in (await told(client, "", session_key=session_id))["output"]

        backends_own = (await backend.run(config={"agent_id": "clerk"})).session_id
        hidden = await client.call_tool("clerk", {"task": "", "session_key": backends_own})
        assert hidden.is_error and "no such session" in hidden.content[0].text

    async with connected(server, mode, token) as client:  # It shows no forms.
        asked = await told(client, QUESTION, session_key="k")
        assert (asked["output"], asked["is_error"]) == ("Which order?", False)
        answered = await told(client, "seven", session_key="k")
        assert (answered["output"], answered["turn_id"]) == ("seven", asked["turn_id"])


@both_revisions
async def test_cancelling_interrupts_unless_the_call_has_its_own_id(serve_http, follower, mode):
    server = await serve_http(AGENTS)
    async with connected(server, mode) as client:
        for name, meta in {"a": None, "b": {"turnkeep/requestId": "job-1"}}.items():
            calling = asyncio.create_task(told(client, f"hold {name}", meta=meta))
            await follower.gates[name].reached()
            calling.cancel()
            await asyncio.wait([calling])
            await follower.gates["a"].abandoned()
        await client.list_tools(cache_mode="bypass")  # After the cancellation, on one queue.
        follower.gates["b"].open()
        assert (await told(client, "hold b", meta=meta))["output"] == "held b"
    assert await turns(server.api) == ["COMPLETED", "INTERRUPTED"]


@both_revisions
async def test_a_call_outlives_its_server(serve_http, model, mode):
    server, is_up, started = await serve_http(AGENTS), asyncio.Event(), asyncio.Event()

    async def to_the_server_that_is_up(request):
        await is_up.wait()
        request.url = httpx2.URL(f"{server.url}/mcp")

    async def progress(*_):
        started.set()

    is_up.set()
    model.script(Say("a lost draft", gate := Gate()), Say("the answer"))
    async with connected(server, mode, before_request=[to_the_server_that_is_up]) as client:
        calling = asyncio.create_task(told(client, "hi", progress=progress))
        await asyncio.gather(gate.reached(), started.wait())
        is_up.clear()
        await server.stop()
        server = await serve_http(AGENTS)
        is_up.set()
        assert (await calling)["output"] == "the answer"
    assert await turns(server.api) == ["COMPLETED"]


async def test_typescripts_client_resumes_after_a_kill(spawn, model):
    if not (packages := TOOLS / "mcp" / "node_modules").exists():
        missing(f"the MCP SDK is not in {TOOLS}; scripts/install-test-tools adds it")
    server = await spawn(AGENTS, flags=["--http", "127.0.0.1:0"])
    model.script(Say("a lost draft", gate := Gate()))
    node = await asyncio.create_subprocess_exec(
        *("node", Path(__file__).with_name("mcp_client.cjs"), f"{server.url}/mcp", "clerk", REFUND),
        env={"PATH": os.environ["PATH"], "NODE_PATH": str(packages)},
        stdout=asyncio.subprocess.PIPE,
    )
    assert await node.stdout.readline() == b"Thinking.\n"
    await gate.reached()
    await server.restart()
    steps = (await node.communicate())[0].decode().splitlines()
    assert "Running refund." in steps and json.loads(steps[-1]) == {"refunded": 7}
    assert await turns(server.api) == ["COMPLETED"]


async def test_a_quiet_call_has_progress(serve_http, follower, monkeypatch):
    monkeypatch.setattr(streams, "HEARTBEAT_SECONDS", 0.03)
    server, numbers = await serve_http(AGENTS), []

    async def progress(number, *_):
        numbers.append(number)
        if len(numbers) == 4:
            follower.gates["a"].open()

    async with connected(server, "auto") as client:
        assert (await told(client, "hold a", progress=progress))["output"] == "held a"
        assert numbers == sorted(set(numbers))


async def test_a_blocked_call_returns_without_waiting_for_a_timer(
    serve_http, follower, monkeypatch
):
    monkeypatch.setattr(streams, "HEARTBEAT_SECONDS", 3600)
    async with connected(await serve_http(AGENTS), "auto") as client:
        await told(client, REFUND, session_key="k")
        behind = await told(client, "next", session_key="k")
        assert (behind["state"], behind["is_error"]) == ("queued", True)


async def post(http, server, method, params, headers=None, **fields):
    mirrored = {"mcp-protocol-version": "2026-07-28", "mcp-method": method, "mcp-name": "default"}
    body = {"jsonrpc": "2.0", "id": 1, "method": method, "params": params} | fields
    response = await http.post(f"{server.url}/mcp", json=body, headers=headers or mirrored)
    text = await response.text()
    return response.status, json.loads(text.rpartition("data: ")[2])


async def test_a_repeated_request_never_runs_a_second_turn(web, http):
    asked = {"name": "default", "arguments": {"task": "hi"}}
    _, first = await post(http, web, "tools/call", asked | {"_meta": ENVELOPE})
    assert first["result"]["resultType"] == "input_required" and await turns(web.api) == []
    current = asked | {"_meta": ENVELOPE, "requestState": first["result"]["requestState"]}
    earlier = {"mcp-protocol-version": "2025-06-18", "mcp-session-id": "abc"}
    answers = await asyncio.gather(
        *(post(http, web, "tools/call", current, id=n) for n in range(3)),
        *(post(http, web, "tools/call", asked, earlier) for _ in range(3)),
    )
    ran = [each["result"]["structuredContent"] for _, each in answers]
    assert ran == [ran[0]] * 3 + [ran[3]] * 3 and await turns(web.api) == ["COMPLETED"] * 2
    assert len(of_kind(await web.api.log(ran[0]["session_id"]), "user_message")) == 1


async def test_a_wrong_request_has_the_specifications_status_and_code(serve_http, web, http):
    meta, version = {"_meta": ENVELOPE}, "io.modelcontextprotocol/protocolVersion"
    future = {"mcp-protocol-version": "2099-01-01", "mcp-method": "tools/list"}
    for expected, *request in [
        ((400, -32602), "tools/list", {}),
        ((400, -32020), "tools/call", meta | {"name": "another"}),
        ((400, -32020), "tools/list", meta, future),
        ((400, -32022), "tools/list", {"_meta": ENVELOPE | {version: "2099-01-01"}}, future),
        ((404, -32601), "ping", meta),
        ((200, -32601), "prompts/list", {}, {"mcp-protocol-version": "2025-11-25"}),
        ((200, -32602), "tools/call", meta | {"name": 7}),
    ]:
        status, answer = await post(http, web, *request)
        assert (status, answer["error"]["code"]) == expected
    for body, code in {"{": -32700, "[]": -32600, '{"jsonrpc":"1.0"}': -32600}.items():
        headers = {"content-type": "application/json"}
        response = await http.post(f"{web.url}/mcp", data=body, headers=headers)
        assert (response.status, (await response.json())["error"]["code"]) == (400, code)
    assert (await http.get(f"{web.url}/mcp")).status == 405
    assert (await http.get(f"{web.url}/mcp", headers={"last-event-id": "é"})).status == 400

    await web.stop()
    guarded = await serve_http(tenants.TOML, environ=tenants.ENVIRON)
    assert (await post(http, guarded, "server/discover", meta))[0] == 401
    assert (await http.get(f"{guarded.url}/mcp")).status == 401
    forged = {"jsonrpc": "2.0", "id": "approval:ses_0:call_0", "result": {"action": "decline"}}
    runner = {"authorization": f"Bearer {tenants.ENVIRON['T_acme_run']}"}
    assert (await http.post(f"{guarded.url}/mcp", json=forged, headers=runner)).status == 403
