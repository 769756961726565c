"""Every RPC of the descriptors, with no token, with each scope, and from another owner."""

import json

import grpc
import pytest

from tests.behaviour.access.rpcs import MAY_CALL, METHODS
from tests.support.calls import of_kind, refused, tool
from tests.support.issuer import token
from tests.support.scripted import Say, Use
from tests.support.tenants import SCOPES, bearing, first_answer, tenant
from turnkeep import v1
from turnkeep_server.api.access.rules import RULES

NAMES_OF_A_SESSION = ("session_id", "session_key", "parent_session_id", "token")


async def outcome(api, name, **fields):
    try:
        return "OK", await first_answer(getattr(api, name)(**fields))
    except grpc.aio.AioRpcError as error:
        return error.code().name, error.details(), list(error.trailing_metadata())


async def busy_session(api, model):
    """Values for every request field: of a session that waits for all that it can wait for."""
    calls = [Use("own"), Use("gated"), Use("queued", {"text": "x" * 300_000})]
    model.script(Say(calls=calls))
    tools = [tool("own"), tool("gated"), tool("queued", queue="q")]
    config = v1.AgentConfig(client_tools=tools, require_approval=["gated"])
    waiting = await api.run(config=config, session_key="key")
    taken = await api.PollToolCall(queue="q")
    return {
        "session_id": waiting.session_id,
        "session_key": "key",
        "parent_session_id": waiting.session_id,
        "token": taken.token,
        "task": "hi",
        "message_id": of_kind(await api.log(waiting.session_id), "assistant_message")[0].message_id,
        "message": "hi",
        "allow": True,
        "attempt": v1.Attempt(task_id="t", dispatch_generation=1),
        "blob_id": taken.call.arguments_blob_id,
        "tool_call_id": waiting.pending_approvals[0].id,
        "result": v1.ToolResult(content="done"),
        "results": [v1.ToolResult(tool_call_id=waiting.pending_tool_calls[0].id)],
    }


def requests_naming(values, names=NAMES_OF_A_SESSION):
    """Each RPC that can name a session, once for each way to name it."""
    for name, method in METHODS.items():
        known = method.input_type.fields_by_name
        rest = {k: v for k, v in values.items() if k in known and k not in NAMES_OF_A_SESSION}
        if name == "ReplayTurn":
            rest["turn_id"] = "turn_0"
        for field in names:
            if field in known:
                yield name, field, rest | {field: values[field]}


def test_the_rules_and_this_file_cover_exactly_the_rpcs():
    assert set(RULES) == set(METHODS) == set(" ".join(MAY_CALL.values()).split())


async def test_an_rpc_with_no_rule_cannot_be_served(serve, monkeypatch):
    monkeypatch.delitem(RULES, "Stop")
    with pytest.raises(KeyError, match="Stop"):
        await serve()


async def test_no_rpc_answers_without_a_known_token(guarded):
    server = await guarded()
    for name in METHODS:
        with refused("UNAUTHENTICATED", "TOKEN_MISSING"):
            await first_answer(getattr(server.api, name)())
        with refused("UNAUTHENTICATED", "TOKEN_INVALID"):
            await first_answer(getattr(bearing(server, "secret-of-acme-to-al"), name)())


async def test_each_scope_opens_exactly_its_rpcs(guarded):
    server = await guarded()
    for scope in SCOPES:
        api = tenant(server, "acme", scope)
        codes = {name: (await outcome(api, name))[0] for name in METHODS}
        opened = {name for name, code in codes.items() if code != "PERMISSION_DENIED"}
        assert opened == set(MAY_CALL[scope].split()), scope
        assert {codes[name] for name in opened} <= {"OK", "INVALID_ARGUMENT"}


async def test_another_owners_session_looks_exactly_like_none(guarded, model, either_store):
    server = await guarded(store=either_store)
    acme, bolt = tenant(server, "acme"), tenant(server, "bolt")
    values = await busy_session(acme, model)
    session_id = values["session_id"]
    log = await acme.log(session_id)
    tried = set()
    for name, field, request in requests_naming(values):
        if field == "session_key" and name in ("Run", "RunStream", "Start", "CreateSession"):
            continue  # These make a session of the caller's own: see the next test.
        unknown = request[field].replace(session_id, "ses_0").replace("key", "other")
        found = await outcome(bolt, name, **request)
        assert found == await outcome(bolt, name, **request | {field: unknown}), name
        assert found[0] in ("OK", "NOT_FOUND"), found
        tried.add(name)
    assert set(METHODS) - tried == {
        "CreateSession",
        "CreateUserToken",
        *(name for name in METHODS if "Agent" in name),
        "ListBackends",
        "PollToolCall",
        "WatchFeed",
        "RetryDelivery",
        "ListMemories",
        "GetUsage",
        "DeleteMemory",
        "EraseUser",
        *(name for name in METHODS if "Schedule" in name),
    }
    assert await acme.log(session_id) == log
    assert (await bolt.ListSessions()).sessions == []


async def test_keys_request_ids_blobs_and_queues_are_each_owners_own(guarded, model, either_store):
    server = await guarded(store=either_store)
    acme, bolt = tenant(server, "acme"), tenant(server, "bolt")
    note = v1.Attachment(media_type="text/plain", data=b"acme's plans")
    first = await acme.run("one", session_key="k", request_id="r", attachments=[note])
    second = await bolt.run("two", session_key="k", request_id="r")
    assert (second.output, len(second.messages)) == ("echo: two", 2)
    assert (await bolt.Status(session_key="k")).session.owner == "bolt"
    assert (await acme.Status(session_key="k")).session.session_id == first.session_id

    (stored,) = first.messages[0].attachments
    with refused("NOT_FOUND", "BLOB_NOT_FOUND"):
        await bolt.blob(second.session_id, stored.blob_id)
    with refused("NOT_FOUND", "BLOB_NOT_FOUND"):
        await bolt.run(session_key="k", attachments=[stored])
    with refused("NOT_FOUND", "SESSION_NOT_FOUND"):
        await bolt.run(session_id=first.session_id, attachments=[stored])

    config = v1.AgentConfig(client_tools=[tool("job", queue="q")])
    model.script(Say(calls=[Use("job")]), Say(calls=[Use("job")]))
    older = await acme.Start(task="hi", config=config)
    await model.received(3)
    newer = await bolt.Start(task="hi", config=config)
    assert (await bolt.PollToolCall(queue="q")).session_id == newer.session_id
    assert (await acme.PollToolCall(queue="q")).session_id == older.session_id


async def test_an_admin_reads_and_ends_any_session_and_no_more(guarded, model, either_store):
    server = await guarded(store=either_store)
    acme, admin = tenant(server, "acme"), tenant(server, "ops", "admin")
    values = await busy_session(acme, model)
    codes = {
        name: (await outcome(admin, name, **request))[0]
        for name, _, request in requests_naming(values, ["session_id"])
    }
    served = {name for name, code in codes.items() if code != "PERMISSION_DENIED"}
    assert served == {
        "ListDeliveries",
        "Status",
        "Wait",
        "Watch",
        "ListEvents",
        "ReadBlob",
        "GetModelRequest",
        "ListTurns",
        "Interrupt",
        "Stop",
    }
    assert {codes[name] for name in served} == {"OK"}
    assert (await acme.status(values["session_id"])).state == v1.AGENT_STATE_STOPPED
    with refused("NOT_FOUND", "SESSION_NOT_FOUND"):
        await admin.status("ses_0")


async def test_an_admins_other_scopes_stay_with_its_own_owner(serve, issuer):
    server = await serve(issuer.toml())
    acme = bearing(server, token())
    admin = bearing(server, token(tenant="ops", scope="turnkeep:admin run"))
    session_id = (await acme.run(request_id="1")).session_id
    with refused("NOT_FOUND", "SESSION_NOT_FOUND"):
        await admin.run(session_id=session_id)
    assert not (await admin.ReleaseSession(session_id=session_id)).released
    assert not (await admin.Interrupt(session_id=session_id, request_id="1")).interrupted


async def test_only_an_admin_lists_across_owners(guarded, either_store):
    server = await guarded(store=either_store)
    for owner in ("acme", "bolt", "acme"):
        await tenant(server, owner).CreateSession(labels={"a": "b"})
    admin, acme = tenant(server, "ops", "admin"), tenant(server, "acme")

    async def owners(api, **fields):
        return [each.owner for each in (await api.ListSessions(**fields)).sessions]

    assert await owners(admin) == await owners(admin, labels={"a": "b"}) == ["acme", "bolt", "acme"]
    page = await admin.ListSessions(page_size=1)
    assert await owners(admin, page_token=page.next_page_token) == ["bolt", "acme"]
    assert await owners(admin, owner="bolt") == ["bolt"]
    assert await owners(acme) == await owners(acme, owner="acme") == ["acme", "acme"]
    with refused("INVALID_ARGUMENT", "INVALID_PAGE_TOKEN"):
        await owners(acme, page_token=page.next_page_token)
    for other in ("bolt", "nobody"):
        with refused("PERMISSION_DENIED", "SCOPE_MISSING", "owner"):
            await owners(acme, owner=other)


async def test_a_worker_reads_only_the_arguments_of_a_call_that_is_taken(guarded, model):
    server = await guarded()
    acme, worker = tenant(server, "acme"), tenant(server, "acme", "work")
    values = await busy_session(acme, model)
    session_id, blob_id = values["session_id"], values["blob_id"]
    note = v1.Attachment(media_type="text/plain", data=b"private")
    await acme.SendMessage(session_id=session_id, attachments=[note])
    (stored,) = (await acme.log(session_id))[-1].user_message.attachments

    assert json.loads(await worker.blob(session_id, blob_id)) == {"text": "x" * 300_000}
    with refused("NOT_FOUND", "BLOB_NOT_FOUND"):
        await worker.blob(session_id, stored.blob_id)
    with refused("NOT_FOUND", "BLOB_NOT_FOUND"):
        await worker.RespondToolCall(token=values["token"], result={"attachments": [stored]})
    await worker.RespondToolCall(token=values["token"], result=values["result"])
    with refused("NOT_FOUND", "BLOB_NOT_FOUND"):
        await worker.blob(session_id, blob_id)


async def test_a_decision_records_who_was_authenticated(guarded, model):
    server = await guarded()
    acme = tenant(server, "acme")
    values = await busy_session(acme, model)
    ids = {name: values[name] for name in ("session_id", "tool_call_id")}
    await tenant(server, "acme", "approve").ConfirmToolCall(**ids, allow=True, actor="the boss")
    (decided,) = of_kind(await acme.log(ids["session_id"]), "approval_decided")
    assert (decided.principal, decided.actor) == ("acme-approve", "the boss")
