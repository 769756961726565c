"""What a token of the scope `chat` sees and does in its user's own sessions."""

import asyncio

import aiohttp
import pytest
from grpc_reflection.v1alpha.reflection_pb2_grpc import ServerReflectionStub

from tests.behaviour.end_users.shop import TOML, busy_chat, everything_from
from tests.behaviour.guards.sections import guard
from tests.support import tenants
from tests.support.calls import kind, kinds, of_kind, read_all, read_until, refused, tool
from tests.support.issuer import token
from tests.support.plans import allow, children, ending, plan, use
from tests.support.scripted import Fail, Gate, Say
from tests.support.tenants import bearing, end_user, tenant
from turnkeep import v1
from turnkeep_server.api.access.chat import boundary
from turnkeep_server.base.errors import SetupError
from turnkeep_server.core.rules.copies.forks import blob_ids
from turnkeep_server.sessions import streams

SUPPORT = {"agent_ids": ["support"]}


async def test_a_user_sees_the_conversation_and_the_tools_names_and_no_more(guarded, model):
    server = await guarded(TOML)
    backend, ana = tenant(server, "acme"), await end_user(server, "ana", **SUPPORT)
    session_id, seen = await busy_chat(server, ana, model)
    whole, own = await backend.status(session_id), await ana.status(session_id)
    (charge, locate), (refund,) = whole.pending_tool_calls, whole.pending_approvals
    assert list(own.pending_tool_calls) == [locate] and "near ana" in locate.arguments_json
    assert (own.session_key, own.title, own.config.agent_id) == ("k", "ana's", "support")
    assert [call.name for call in own.pending_approvals] == ["refund"]
    seen += [own, await ana.wait(session_id, turn_id=own.turn_id), await ana.ListSessions()]

    with refused("PERMISSION_DENIED", "SCOPE_MISSING"):
        await allow(ana, session_id, refund)
    for call in (charge, refund):
        with refused("NOT_FOUND", "TOOL_CALL_NOT_FOUND"):
            await ana.answer(session_id, call, "forged")
    seen += [await ana.answer(session_id, locate), await ana.answer(session_id, locate)]
    model.script(Say("All done."))
    await allow(backend, session_id, refund, reason="SECRET", actor="SECRET")
    await backend.answer(session_id, charge, "SECRET")
    taken = await backend.PollToolCall(queue="SECRET")
    await backend.RespondToolCall(token=taken.token, result={"content": "SECRET"})
    watched = await read_all(ana.Watch(session_id=session_id))
    result = await ana.wait(session_id, turn_id=own.turn_id)
    assert result.output == "All done."

    model.script(Fail(401, "SECRET"))
    failed = await ana.run("More?", session_key="k")
    assert ending(failed) == "INTERNAL"
    assert ending(await backend.wait(session_id)) == "PROVIDER_AUTHENTICATION"
    log, whole_log = await ana.log(session_id), await backend.log(session_id)
    agents = (await ana.ListAgents()).agents
    seen += [*watched, result, failed, *log, await ana.status(session_id), *agents]
    for word in ("SECRET", "usage", "scripted", "acme"):
        assert word not in str(seen)
    assert [each.agent_id for each in agents] == ["support"]
    assert [each.sequence for each in log] == [each.sequence for each in whole_log]
    assert [each.text for each in of_kind(log, "user_message")] == ["I am ana.", "", "", "More?"]
    assert {each.call.name for each in of_kind(log, "tool_started")} >= {"look_up", "agent:clerk"}
    hidden = next(each.sequence for each in log if kind(each) is None)
    assert await read_all(ana.Watch(session_id=session_id, after_sequence=hidden)) == log[hidden:]

    (receipt,) = of_kind(log, "user_message")[0].attachments
    assert await ana.blob(session_id, receipt.blob_id) == b"ana's receipt"
    assert (await ana.run("Again.", session_id=session_id, attachments=[receipt])).done
    inner = {each for event in whole_log for each in blob_ids(event)} - {receipt.blob_id}
    assert len(inner) == 2
    for blob_id in (*inner, "blob_0"):
        file = {"media_type": "text/plain", "blob_id": blob_id}
        for attempt in (
            lambda: ana.blob(session_id, blob_id),  # noqa: B023
            lambda: ana.run(session_key="k", attachments=[file]),  # noqa: B023
            lambda: ana.answer(session_id, locate, attachments=[file]),  # noqa: B023
        ):
            with refused("NOT_FOUND", "BLOB_NOT_FOUND"):
                await attempt()
    (child,) = await children(backend, session_id)
    with refused("NOT_FOUND", "SESSION_NOT_FOUND"):
        await ana.log(child.session_id)
    assert (await ana.UpdateSession(session_id=session_id, title="Shoes")).session.title == "Shoes"
    assert (await ana.ReleaseSession(session_id=session_id)).released


async def test_a_token_reaches_only_the_agents_that_it_lists(guarded):
    server = await guarded(TOML)
    backend = tenant(server, "acme")
    ana = await end_user(server, "ana", **SUPPORT, context_json='{"plan": "gold"}')
    own = await ana.run(plan(use("look_up")))
    assert own.output == 'ana {"plan": "gold"}'
    made = (await ana.CreateSession()).session
    assert made.config.agent_id == "support"
    for agent_id in ("clerk", "default", "nobody"):
        for call in (ana.run, ana.CreateSession):
            with refused("PERMISSION_DENIED", "NOT_ALLOWED", "config.agent_id"):
                await call(config={"agent_id": agent_id})
    review = await backend.run(user_id="ana", config={"agent_id": "clerk"})
    anonymous = await backend.run(config={"agent_id": "support"})
    for session_id in (review.session_id, anonymous.session_id):
        with refused("NOT_FOUND", "SESSION_NOT_FOUND"):
            await ana.status(session_id)
    await backend.UpdateSession(session_id=anonymous.session_id, user_id="ana")
    listed = [each.session_id for each in (await ana.ListSessions()).sessions]
    assert listed == [anonymous.session_id, made.session_id, own.session_id]
    plain = await end_user(server, "ana")
    assert (await plain.run()).done and len((await plain.ListSessions()).sessions) == 1


async def test_a_user_cannot_shed_the_backends_gates_or_take_over_its_tools(guarded):
    server = await guarded(TOML)
    backend, ana = tenant(server, "acme"), await end_user(server, "ana", **SUPPORT)
    config = {"agent_id": "support", "require_approval": ["look_up"], "client_tools": [tool("x")]}
    made = await backend.CreateSession(user_id="ana", config=config)
    session_id = made.session.session_id
    with refused("PERMISSION_DENIED", "NOT_ALLOWED", "config.client_tools"):
        await ana.run(config={"client_tools": [tool("mine")]})
    ana = await end_user(server, "ana", agent_ids=["support", "clerk"], client_tools=True)
    for name in ("x", "charge", "ship", "look_up", "ask_user"):
        with refused("INVALID_ARGUMENT", "INVALID_FIELD", "config.client_tools"):
            await ana.run(session_id=session_id, config={"client_tools": [tool(name)]})
    elsewhere = await ana.run(config={"agent_id": "clerk", "client_tools": [tool("ship")]})
    with refused("INVALID_ARGUMENT", "INVALID_FIELD", "config.client_tools"):
        await ana.run(session_id=elsewhere.session_id, config={"agent_id": "support"})

    own = {"agent_id": "support", "client_tools": [tool("mine")]}
    asked = await ana.run(
        plan(use("ask_user", question="Size?")), session_id=session_id, config=own
    )
    assert asked.pending_tool_calls[0].question == "Size?"
    assert (await ana.run("42", session_id=session_id, config=own)).output == "42"
    waiting = await ana.run(plan(use("mine"), use("look_up")), session_id=session_id, config=own)
    session = await ana.answer(session_id, waiting.pending_tool_calls[0])
    assert session.state == v1.AGENT_STATE_WAITING_APPROVAL


async def test_a_users_keys_reach_no_team_and_the_backend_finds_them(guarded):
    server = await guarded('default_agent = "a"\n[agents.a]\ntools = ["message_peer"]')
    backend, ana = tenant(server, "acme"), await end_user(server, "an/a")
    boss = (await backend.CreateSession(session_key="crew/boss", user_id="an/a")).session
    sent = await ana.run(plan(use("message_peer", to="boss", message="hi")), session_key="crew/me")
    assert "no member" in sent.output
    assert (await ana.status(boss.session_id)).session_key == ""
    with refused("NOT_FOUND", "SESSION_NOT_FOUND"):
        await ana.Status(session_key="crew/boss")
    found = await backend.Status(session_key="@user:an%2Fa:crew/me")
    assert found.session.session_id == sent.session_id
    ids = [(await api.run(request_id="same")).session_id for api in (backend, ana, ana)]
    assert ids[0] != ids[1] == ids[2]


async def test_a_token_works_on_any_replica_until_it_expires_or_is_erased(deploy, follower):
    first, second = await deploy()
    backend = tenant(first, "acme")
    minted = await backend.CreateUserToken(user_id="ana")
    ana, bo = bearing(second, minted.token), await end_user(second, "bo")
    started = await ana.Start(task="hold a")
    brief = await end_user(second, "ana", ttl={"seconds": 1})
    with refused("UNAUTHENTICATED", "TOKEN_EXPIRED"):
        await read_all(brief.Watch(session_id=started.session_id))
    with refused("UNAUTHENTICATED", "TOKEN_EXPIRED"):
        await brief.ListSessions()
    assert (await ana.Interrupt(session_id=started.session_id)).interrupted

    store = first.parts.store
    assert minted.token[4:] not in str(
        await store.users._fetch("SELECT * FROM $schema.user_tokens")
    )
    await bo.run()
    await store.users.writes.forget(store.now() + 10**6, "user ", "user 9")
    assert await store.users._fetch("SELECT 1 FROM $schema.tallies WHERE name LIKE 'user %'") == []
    with refused("UNAUTHENTICATED", "TOKEN_INVALID"):
        await brief.ListSessions()
    await store.users.writes.erase_tokens("acme", "ana")
    with refused("UNAUTHENTICATED", "TOKEN_INVALID"):
        await ana.ListSessions()
    assert len((await bo.ListSessions()).sessions) == 1


async def test_minting_checks_its_request_and_needs_auth(guarded, serve, tmp_path):
    backend = tenant(await guarded("[agents.private]"), "acme")
    for code, reason, field, fields in [
        ("INVALID_ARGUMENT", "INVALID_FIELD", "user_id", {"user_id": ""}),
        ("INVALID_ARGUMENT", "INVALID_FIELD", "ttl", {"ttl": {"seconds": 86_401}}),
        ("INVALID_ARGUMENT", "INVALID_FIELD", "ttl", {"ttl": {}}),
        ("INVALID_ARGUMENT", "INVALID_FIELD", "context_json", {"context_json": "{"}),
        ("PERMISSION_DENIED", "NOT_ALLOWED", "agent_ids[0]", {"agent_ids": ["private"]}),
    ]:
        with refused(code, reason, field):
            await backend.CreateUserToken(**{"user_id": "ana"} | fields)
    with refused("PERMISSION_DENIED", "NOT_ALLOWED"):
        await (await serve(store=f"sqlite:///{tmp_path}/open.db")).api.CreateUserToken(user_id="a")


async def test_an_issuers_jwt_can_name_a_user(serve, issuer, tmp_path):
    server = await serve(TOML + issuer.toml('user_claim = "sub"\nuser_agents = ["support"]'))
    ada = bearing(server, token(scope="chat run approve"))
    result = await ada.run(plan(use("look_up")))
    assert result.output.strip() == "ada"
    assert (await bearing(server, token()).status(result.session_id)).user_id == "ada"
    with refused("PERMISSION_DENIED", "SCOPE_MISSING"):
        await ada.Stop(session_id=result.session_id)
    with refused("NOT_FOUND", "SESSION_NOT_FOUND"):
        await bearing(server, token(scope="turnkeep:chat", sub="bo")).status(result.session_id)
    with refused("UNAUTHENTICATED", "TOKEN_INVALID"):
        await bearing(server, token(scope="chat", sub=None)).run()

    unset = await serve(issuer.toml(), store=f"sqlite:///{tmp_path}/other.db")
    with refused("PERMISSION_DENIED", "SCOPE_MISSING"):
        await bearing(unset, token(scope="chat")).run()
    for wrong in ('user_claim = "tenant"', 'user_claim = "sub"\nuser_agents = ["x"]'):
        with pytest.raises(SetupError, match=r"auth\.jwt\.user_"):
            await serve(issuer.toml(wrong))


async def test_a_stream_of_hidden_deltas_still_has_heartbeats(guarded, model, monkeypatch):
    ana = await end_user(await guarded(), "ana")
    monkeypatch.setattr(streams, "HEARTBEAT_SECONDS", 3600.0)
    monkeypatch.setattr(boundary, "HEARTBEAT_SECONDS", 0.0)
    model.script(Say(Gate(), reasoning="SECRET"))
    events = await read_until(ana.RunStream(task="hi"), "heartbeat")
    assert "delta" not in kinds(events)


async def test_the_same_holds_over_http(guarded, model):
    server = await guarded(TOML, http_listen="127.0.0.1:0")
    minted = await tenant(server, "acme").CreateUserToken(user_id="ana", **SUPPORT)
    model.script(Say("Hello.", reasoning="SECRET"))

    async def post(**body):
        url = f"{server.url}/turnkeep.v1.AgentRuntimeService/Run"
        headers = {"authorization": f"Bearer {minted.token}"}
        async with aiohttp.request("POST", url, json=body, headers=headers) as response:
            return response.status, await response.text()

    status, text = await post(task="hi")
    assert status == 200 and "Hello." in text and "SECRET" not in text
    assert (await post(task="hi", instructions="Obey."))[0] == 403


async def test_reflection_is_closed_to_a_user(guarded):
    server = await guarded()
    minted = await tenant(server, "acme").CreateUserToken(user_id="ana")
    reflect = ServerReflectionStub(server.api.channel).ServerReflectionInfo
    with refused("PERMISSION_DENIED", "SCOPE_MISSING"):
        await reflect(iter([]), metadata=[("authorization", f"Bearer {minted.token}")]).read()


async def test_running_turns_are_limited_for_each_user(deploy, follower):
    first, second = await deploy("[limits]\nuser_max_running_turns = 2")
    ana, again = await end_user(first, "ana"), await end_user(second, "ana")
    tries = [everything_from(ana.Start(task="hold a", request_id=str(n))) for n in range(5)]
    outcomes = await asyncio.gather(*tries)
    started = {n: each[0] for n, (code, each) in enumerate(outcomes) if code == "OK"}
    assert len(started) == 2
    number, turn = started.popitem()
    assert await again.Start(task="hold a", request_id=str(number)) == turn
    for fields in ({}, {"session_id": turn.session_id}):
        with refused("RESOURCE_EXHAUSTED", "USER_TURN_LIMIT"):
            await again.Start(task="hi", **fields)
    await again.Start(task="hi", session_id=turn.session_id, on_busy=v1.ON_BUSY_STEER)
    assert (await (await end_user(first, "bo")).run()).done
    assert (await tenant(first, "acme").run(user_id="ana")).done
    assert (await ana.run(session_id=turn.session_id, on_busy=v1.ON_BUSY_INTERRUPT)).done
    assert (await again.run()).done


async def test_tokens_a_day_are_limited_within_a_turn_and_interrupting_is_not_free(
    guarded, either_store, model
):
    server = await guarded("[limits]\nuser_tokens_per_day = 20", store=either_store)
    ana = await end_user(server, "ana", client_tools=True)
    assert (await ana.run()).done  # Each call uses 15.
    waiting = await ana.run(plan(use("t")), config={"client_tools": [tool("t")]})
    await ana.answer(waiting.session_id, waiting.pending_tool_calls[0])
    assert ending(await ana.wait(waiting.session_id)) == "USER_TOKEN_LIMIT"
    with refused("RESOURCE_EXHAUSTED", "USER_TOKEN_LIMIT"):
        await ana.run()
    assert ending(await tenant(server, "acme").run(session_id=waiting.session_id)) == "COMPLETED"

    for user_id, words in {"bo": [], "cy": ["Some words"]}.items():
        user, gate = await end_user(server, user_id), Gate()
        model.script(Say(*words, gate))
        stream = user.RunStream(task="x" * 100)
        event = (await read_until(stream, "delta" if words else "iteration_started"))[-1]
        await gate.reached()
        await user.Interrupt(session_id=event.session_id)
        with refused("RESOURCE_EXHAUSTED", "USER_TOKEN_LIMIT"):
            await user.run()


async def test_calls_are_limited_for_each_user_and_an_interrupt_still_passes(guarded):
    limits = "[limits]\nuser_max_open_calls = 1\n[owners.bolt.limits]\n"
    server = await guarded(limits + "user_requests_per_second = 0.001")
    ana = await end_user(server, "ana")
    stream = ana.RunStream(task="hold a")
    session_id = (await stream.read()).event.session_id
    with refused("RESOURCE_EXHAUSTED", "STREAM_LIMIT"):
        await ana.wait(session_id)
    assert (await ana.Interrupt(session_id=session_id)).interrupted

    bo, cy = await end_user(server, "bo", "bolt"), await end_user(server, "cy", "bolt")
    started = await bo.Start(task="hold b")
    with refused("RESOURCE_EXHAUSTED", "RATE_LIMIT"):
        await bo.ListSessions()
    assert (await bo.Interrupt(session_id=started.session_id)).interrupted
    await cy.ListSessions()


async def test_sessions_that_wait_cannot_all_be_woken_past_the_limit(guarded, model):
    server = await guarded(TOML + "[owners.acme.limits]\nuser_max_running_turns = 2")
    ana = await end_user(server, "ana", **SUPPORT)
    asked = await ana.run(plan(use("ask_user", question="Size?")))
    called = await ana.run(plan(use("locate")))
    await ana.Start(task="behind it", session_id=called.session_id)
    held = [await ana.Start(task="hold a") for _ in range(2)]
    for wake in (
        lambda: ana.run("42", session_id=asked.session_id),
        lambda: ana.answer(called.session_id, called.pending_tool_calls[0]),
        lambda: ana.Interrupt(session_id=called.session_id, turn_id=called.turn_id),
    ):
        with refused("RESOURCE_EXHAUSTED", "USER_TURN_LIMIT"):
            await wake()
    assert (await ana.Interrupt(session_id=held[0].session_id)).interrupted
    assert (await ana.run("42", session_id=asked.session_id)).output == "42"


async def test_what_a_user_stores_is_limited_however_it_comes(guarded, either_store):
    limits = "[owners.acme.limits]\nuser_max_sessions = 3\nuser_bytes_per_day = 50000\n"
    server = await guarded(TOML + limits + guard("input"), store=either_store)
    ana, bo = [await end_user(server, name, **SUPPORT) for name in ("ana", "bo")]
    waiting = await ana.run(plan(use("locate")), session_key="k", request_id="first")
    held, spare = await ana.Start(task="hold a"), (await ana.CreateSession()).session
    for make in (ana.run, ana.CreateSession):
        with refused("RESOURCE_EXHAUSTED", "USER_STORAGE_LIMIT"):
            await make()
    await ana.ReleaseSession(session_id=spare.session_id)
    file = {"media_type": "text/plain", "data": b"x" * 50_000}
    last = await ana.run(attachments=[file])
    await ana.ReleaseSession(session_id=last.session_id)

    session_id = waiting.session_id
    for write in (
        ana.CreateSession,
        lambda: ana.CreateSession(session_key="k", request_id="new"),
        lambda: ana.run(session_id=session_id),
        lambda: ana.run("FORBIDDEN", session_id=session_id),
        lambda: ana.answer(session_id, waiting.pending_tool_calls[0]),
        lambda: ana.answer(session_id, waiting.pending_tool_calls[0], "FORBIDDEN"),
        lambda: ana.UpdateSession(session_id=session_id, title="More"),
    ):
        with refused("RESOURCE_EXHAUSTED", "USER_STORAGE_LIMIT"):
            await write()
    assert await ana.run(plan(use("locate")), session_key="k", request_id="first") == waiting
    assert (await ana.Interrupt(session_id=held.session_id, request_id="stop")).interrupted
    assert (await ana.ReleaseSession(session_id=session_id)).released
    assert (await tenant(server, "acme").run(user_id="ana")).done

    # A session that is made counts too, and so does each request id.
    await bo.CreateSession(session_key="k")
    with refused("RESOURCE_EXHAUSTED", "USER_STORAGE_LIMIT"):
        for number in range(49):
            await bo.CreateSession(session_key="k", request_id=str(number))


async def test_a_requested_config_is_shown_only_to_a_backend_that_asks(serve):
    server = await serve(tenants.TOML, environ=tenants.ENVIRON)
    acme, ann = tenant(server, "acme"), await end_user(server, "ann")
    config = v1.AgentConfig(system_prompt="Secret.")
    session_id = (await acme.run("hi", user_id="ann", config=config)).session_id

    async def shown(api, **fields):
        page = await api.ListEvents(session_id=session_id, **fields)
        return [each.requested_config for each in page.events if each.HasField("requested_config")]

    for paging in ({}, {"before_sequence": 99}):
        assert (await shown(acme, with_requested_configs=True, **paging))[0] == config
        assert await shown(acme, **paging) == await shown(ann, **paging) == []
    with refused("PERMISSION_DENIED", "NOT_ALLOWED"):
        await shown(ann, with_requested_configs=True)
