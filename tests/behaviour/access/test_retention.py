import asyncio

from tests.support.calls import read_all, refused, tool
from tests.support.probes import eventually
from tests.support.scripted import Say, Use
from tests.support.tenants import tenant
from turnkeep import v1
from turnkeep_server.base.errors import Refusal
from turnkeep_server.engine.upkeep import retention
from turnkeep_server.models.wire.names import wire_name


async def test_a_session_at_rest_says_when_it_expires(guarded, either_store, model):
    acme = tenant(await guarded('[store]\nretention = "30d"', store=either_store), "acme")
    model.script(Say(calls=[Use("add")]))
    waiting = await acme.run(config={"client_tools": [tool()]})
    assert not (await acme.status(waiting.session_id)).HasField("expire_time")
    await acme.answer(waiting.session_id, waiting.pending_tool_calls[0])
    await acme.wait(waiting.session_id)
    session = await acme.status(waiting.session_id)
    assert (session.expire_time - session.state_time).total_seconds() == 30 * 86_400
    assert (await acme.ListSessions()).sessions[0].expire_time == session.expire_time

    await acme.run(session_id=waiting.session_id)
    later = (await acme.status(waiting.session_id)).expire_time
    assert later.ToDatetime() > session.expire_time.ToDatetime()


async def test_with_no_retention_nothing_expires(api):
    assert not (await api.CreateSession()).session.HasField("expire_time")


async def test_every_owners_expired_sessions_go_and_open_turns_stay(deploy, model, monkeypatch):
    monkeypatch.setattr(retention, "BATCH", 2)
    first, second = await deploy(
        '[store]\nretention = "1s"\n[agents.helper]\n[auth]\nallow = ["agent:helper"]'
    )
    acme, admin = tenant(first, "acme"), tenant(second, "ops", "admin")
    model.script(
        Say(calls=[Use("add")]), Say(calls=[Use(wire_name("agent:helper"), {"task": "go"})])
    )
    waiting = await acme.run(config={"client_tools": [tool()]})
    parent = await acme.run(config={"tools": ["agent:helper"]}, session_key="k", request_id="r")
    assert not parent.tool_results[0].is_error
    following = admin.Watch(session_id=parent.session_id, follow=True)
    await following.read()
    await asyncio.gather(*(tenant(second, "bolt").CreateSession() for _ in range(5)))

    async def only_the_open_one_is_left():
        return [s.session_id for s in (await admin.ListSessions()).sessions] == [waiting.session_id]

    await eventually(only_the_open_one_is_left)
    assert (await admin.ListSessions(parent_session_id=parent.session_id)).sessions == []
    with refused("NOT_FOUND", "SESSION_NOT_FOUND"):
        await read_all(following)
    with refused("NOT_FOUND", "SESSION_NOT_FOUND"):
        await acme.Status(session_key="k")
    with refused("NOT_FOUND", "REQUEST_RELEASED"):
        await acme.run(request_id="r")
    await acme.answer(waiting.session_id, waiting.pending_tool_calls[0])
    assert (await acme.wait(waiting.session_id)).state == v1.AGENT_STATE_COMPLETED


async def test_sessions_that_cannot_be_released_do_not_hold_up_the_rest(
    serve, server_log, monkeypatch
):
    monkeypatch.setattr(retention, "BATCH", 2)
    server = await serve('[store]\nretention = "200ms"')
    stuck, release = set(), server.parts.store.release

    async def release_unless_stuck(root_id, version, tallies):
        if root_id in stuck:
            raise Refusal(v1.ERROR_REASON_SESSION_TOO_NEW, "a newer server wrote it")
        if not stuck:
            raise RuntimeError("a fault")
        await release(root_id, version, tallies)

    monkeypatch.setattr(server.parts.store, "release", release_unless_stuck)
    ids = [(await server.api.CreateSession()).session.session_id for _ in range(4)]

    async def has_failed():
        return any(entry["log_level"] == "error" for entry in server_log)

    async def only_the_stuck_are_left():
        return {each.session_id for each in (await server.api.ListSessions()).sessions} == stuck

    await eventually(has_failed)
    stuck.update(ids[2:])
    await eventually(only_the_stuck_are_left)
    server_log.clear()
