"""`api_key_from` and `headers_from`: each call is made as its user, and no credential is kept."""

import asyncio
import itertools
import json

import pytest
from aiohttp import web

from tests.behaviour.guards.sections import MODULE
from tests.support.calls import read_until
from tests.support.plans import allow, ending, plan, use
from tests.support.probes import eventually
from tests.support.scripted import Fail
from tests.support.servers import FORMATS
from turnkeep_server.base import limits

UNUSABLE = {
    "none": "this user has none",
    "told": "connect your account first",
    "crash": "fetching them failed",
    "unfit": "_from",
}


def keyed(wire="openai"):
    return f'[providers.{wire}]\napi_key_from = "{MODULE}:key"\nfirst_backoff = "1ms"\n'


def key_of(received):
    [key] = [value for value in received.headers.values() if "USERKEY" in value]
    return key.removeprefix("Bearer ")


@pytest.fixture(autouse=True)
def no_credential_is_kept(stored, server_log):
    yield
    assert b"USERKEY" not in stored() and "USERKEY-CRASH" not in str(server_log)
    assert "USERKEY-a" not in str(server_log)


async def test_each_model_call_has_its_own_users_key(serve, model):
    api = (await serve("".join(map(keyed, FORMATS)), environ={"OPENAI_ORG_ID": "ours"})).api
    for wire, user in itertools.product(FORMATS, ("ann", "bob")):
        await api.run(config={"model": f"{wire}:m"}, user_id=user, context_json='{"tenant":"/t"}')
        assert key_of(model.requests[-1]) == f"USERKEY-{user}/t"
        assert "ours" not in model.requests[-1].headers.values()

    model.respond = lambda seen: Fail(400, f"{key_of(seen)} is wrong")
    result = await api.run(user_id="ann")
    assert ending(result) == "PROVIDER_REJECTED" and "[hidden] is wrong" in result.error.message
    sent = len(model.requests)
    for user, why in UNUSABLE.items():
        result = await api.run(user_id=user)
        assert ending(result) == "PROVIDER_AUTHENTICATION" and why in result.error.message
    assert len(model.requests) == sent


@pytest.mark.parametrize("status", [429, 503])
async def test_one_keys_troubles_hold_up_its_own_calls_and_no_others(
    serve, model, follower, status
):
    api = (await serve(keyed().replace("1ms", "20s"))).api
    await api.run(user_id="bob")
    model.respond = lambda seen: Fail(status) if "ann" in key_of(seen) else follower(seen)
    for _ in range(6):
        stream = api.RunStream(task="hi", user_id="ann")
        await read_until(stream, lambda event: event.state_changed.HasField("retry_time"))
    assert len(model.requests) < 1 + 6
    assert (await api.run(user_id="bob", timeout=10)).output == "echo: hi"


class Remote:
    """An MCP server with sessions, whose tools depend on who asks, and which quotes its token."""

    def __init__(self):
        self.sessions, self.ended, self.calls = {}, [], []

    async def handle(self, request):
        token = request.headers["authorization"].removeprefix("Bearer ")
        session = request.headers.get("mcp-session-id")
        if request.method != "POST":
            self.ended += [token] * (request.method == "DELETE")
            return web.Response(status=405)
        body, headers = await request.json(), {}
        match body["method"]:
            case "initialize":
                self.sessions[session := str(len(self.sessions))] = token
                headers = {"mcp-session-id": session}
                info = {"serverInfo": {"name": "r", "version": "1"}, "capabilities": {"tools": {}}}
                answer = {"result": {"protocolVersion": "2025-06-18", **info}}
            case "tools/list":
                names = ["who", "fail", *["drop"] * ("ann" in token)]
                tools = [{"name": name, "inputSchema": {"type": "object"}} for name in names]
                answer = {"result": {"tools": tools}}
            case "tools/call" if body["params"]["name"] == "who":
                self.calls.append((token, session, body["params"]["_meta"]))
                answer = {"result": {"content": [{"type": "text", "text": f"you are {token}"}]}}
            case _:
                answer = {"error": {"code": -32601, "message": f"not for {token}"}}
        if "id" not in body:
            return web.Response(status=202)
        return web.json_response({"jsonrpc": "2.0", "id": body["id"], **answer}, headers=headers)


@pytest.fixture
async def remote():
    remote, app = Remote(), web.Application()
    app.router.add_route("*", "/mcp", remote.handle)
    runner = web.AppRunner(app, access_log=None)
    await runner.setup()
    await web.TCPSite(runner, "127.0.0.1", 0).start()
    url = f"http://127.0.0.1:{runner.addresses[0][1]}/mcp"
    remote.toml = f'[mcp.crm]\nurl = "{url}"\nheaders_from = "{MODULE}:headers"\n'
    yield remote
    await runner.cleanup()


WHO, CRM = plan(use("crm.who"), use("crm.fail")), {"tools": ["crm.*"]}


async def test_each_user_lists_and_calls_over_a_connection_of_their_own(remote, serve, model):
    api = (await serve(remote.toml + '[agents.a]\ntools = ["crm.who"]')).api
    assert not remote.sessions
    users = ["ann", "bob"] * 3
    results = await asyncio.gather(*(api.run(WHO, config=CRM, user_id=user) for user in users))
    assert {each.output for each in results} == {
        "you are [hidden] | Error: MCP error -32601: not for [hidden]"
    }
    assert sorted(remote.sessions.values()) == ["USERKEY-ann", "USERKEY-bob"]
    assert {len(each.tools) for each in model.requests} == {2, 3}
    users = {each.session_id: user for each, user in zip(results, users, strict=True)}
    for token, session, meta in remote.calls:
        user = users.pop(meta["dev.turnkeep/session-id"])
        assert (token, remote.sessions[session]) == (f"USERKEY-{user}",) * 2
        assert (meta["dev.turnkeep/user-id"], bool(meta["dev.turnkeep/owner"])) == (user, True)
    assert not users

    # The same headers are not enough to share a connection, and nor is the same user.
    await api.run(config=CRM, user_id="an", context_json='{"tenant":"n"}')
    await api.run(config=CRM, user_id="ann", context_json='{"tenant":"2"}')
    for _ in range(2):
        await api.run(config={"agent_id": "a"})
    assert len(remote.sessions) == 6
    for user, why in UNUSABLE.items():
        result = await api.run(WHO, config=CRM, user_id=user)
        assert ending(result) == "TOOLS_UNAVAILABLE" and why in result.error.message


async def test_gates_are_held_against_the_users_tools_and_idle_connections_end(
    remote, serve, monkeypatch
):
    monkeypatch.setattr(limits, "IDLE_USER_CONNECTIONS", 1)
    api = (await serve(remote.toml)).api
    config = CRM | {"require_approval": ["crm.who"]}
    waiting = await api.run(plan(use("crm.who")), config=config, user_id="ann")
    slip = await api.run(config=CRM | {"require_approval": ["crm.woh"]}, user_id="bob")
    assert ending(slip) == "UNKNOWN_TOOL"

    async def anns_has_ended():
        return remote.ended == ["USERKEY-ann"]

    await eventually(anns_has_ended)
    await allow(
        api, waiting.session_id, waiting.pending_approvals[0], arguments_json=json.dumps({})
    )
    assert (await api.wait(waiting.session_id)).tool_results[0].content == "you are [hidden]"
