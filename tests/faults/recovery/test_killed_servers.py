from datetime import timedelta

import grpc
import pytest

from tests.support.calls import kinds, of_kind, read_all, read_until, tool
from tests.support.crashing import crash
from tests.support.scripted import Gate, Say, Use
from turnkeep import v1

pytestmark = pytest.mark.parametrize("store_url", ["sqlite", "postgres"], indirect=True)


async def test_after_kill_9_turns_go_on_in_order_and_a_reader_rejoins_by_cursor(spawn, model):
    model.script(Say(calls=[Use("add")]), Say("lost", Gate()), Say("whole"))
    server = await spawn(flags=["--lease-seconds", "1"])
    api, first = server.api, {"request_id": "r", "config": {"client_tools": [tool("add")]}}
    waiting = await api.run("a", **first)
    session_id = waiting.session_id
    for task in "bc":
        await api.SendMessage(session_id=session_id, message=task)
    stream = api.Watch(session_id=session_id)
    await api.answer(session_id, waiting.pending_tool_calls[0], "2")
    *seen, delta = await read_until(stream, "delta")
    await server.kill()
    with pytest.raises(grpc.aio.AioRpcError):
        await read_all(stream)

    await server.start()
    last = await model.received(5)  # No client has called since the restart.
    assert [each.text for each in last.messages] == ["a", "", "2", "whole", "b", "echo: b", "c"]
    assert model.requests[2].body == model.requests[1].body
    await server.ready()
    rest = await read_all(api.Watch(session_id=session_id, after_sequence=seen[-1].sequence))
    log = await api.log(session_id)
    assert [event for event in seen + rest if event.sequence] == log
    assert rest[0].draft_discarded.message_id == delta.delta.message_id
    assert (kinds(log).count("tool_requested"), len(model.requests)) == (1, 5)
    retried = await api.run("a", **first)
    assert (retried.turn_id, retried.output, retried.iterations) == (waiting.turn_id, "whole", 2)


async def test_deadlines_fire_after_a_crash_with_no_client(serve, model):
    model.script(Say(calls=[Use("add"), Use("pay")]))
    server, wait = await serve(), timedelta(seconds=1)
    tools = [tool("add", timeout=wait), tool("pay")]
    config = {"client_tools": tools, "require_approval": ["pay"], "approval_timeout": wait}
    waiting = await server.api.run(config=config)
    await crash(server)
    api = (await serve()).api
    await model.received(2)
    result = await api.wait(waiting.session_id)
    outcomes = [each.outcome for each in result.tool_results]
    assert outcomes == [v1.TOOL_OUTCOME_UNKNOWN, v1.TOOL_OUTCOME_DENIED]
    assert len(of_kind(await api.log(waiting.session_id), "tool_requested")) == 1


async def test_a_pause_and_a_steer_outlive_a_crash_mid_reply(serve, model):
    model.script(Say("lost", gate := Gate()), Say("whole"))
    server = await serve(lease_seconds=1)
    session_id = (await server.api.Start(task="hi")).session_id
    await gate.reached()
    await server.api.SendMessage(session_id=session_id, message="also", on_busy=v1.ON_BUSY_STEER)
    await server.api.Pause(session_id=session_id)
    await crash(server)
    api = (await serve()).api
    assert (await api.wait(session_id)).state == v1.AGENT_STATE_PAUSED
    await api.Resume(session_id=session_id)
    assert (await api.wait(session_id)).output == "echo: also"
    assert [message.text for message in model.requests[-1].messages] == ["hi", "whole", "also"]


async def test_a_plain_turn_takes_two_commits(server, monkeypatch):
    store, commits = server.parts.store, []
    commit = store.commit
    monkeypatch.setattr(store, "commit", lambda change: commits.append(change) or commit(change))
    for turns in (1, 2):
        await server.api.run(session_key="k", request_id=f"r{turns}")
        assert len(commits) == 2 * turns
