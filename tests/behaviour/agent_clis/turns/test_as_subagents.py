"""A model puts a task to a CLI, which runs as its subagent."""

import json

from tests.behaviour.agent_clis.turns.tasks import ASK, EDIT, HANG, ending
from tests.support.calls import kind, of_kind, read_all, read_until
from tests.support.fake_backend import ENVIRON
from tests.support.scripted import Say, Use
from turnkeep import v1
from turnkeep_server.stored.v1.record_pb2 import Record


def consulting(task):
    """A model that puts the task to the fake CLI, and then repeats what it was told."""

    def respond(received):
        if received.messages[-1].role == "tool":
            return Say(received.messages[-1].text)
        return Say(calls=[Use(received.tools[0], {"task": task})])

    return respond


async def test_a_clis_commits_are_numbered_in_its_own_session_alone(serve, toml, model):
    """A number in another CLI's session would make that one skip a commit, or its own end."""
    server = await serve(toml, environ=ENVIRON)
    model.respond = consulting('say("done")')
    root = (await server.api.run("go", config={"tools": ["backend:fake"]})).session_id
    (child,) = (await server.api.ListSessions(parent_session_id=root)).sessions
    rows = (await server.api.GetUsage(group_by=["model"])).rows
    [used] = [row for row in rows if row.keys["model"] == "fake"]
    assert (used.usage, used.turns, used.calls) == (child.usage, 0, 1)

    async def is_numbered(session_id):
        page = await server.parts.store.records(session_id, 0, 1000, 2**20)
        return any(Record.FromString(data).batch for data in page)

    assert (await is_numbered(child.session_id), await is_numbered(root)) == (True, False)


async def test_calls_that_were_allowed_leave_room_to_show_the_next_on_the_root(api, model):
    large = ASK.replace('"ls"', '"x" * 200_000').replace("say(", "str(")
    model.respond = consulting(large * 4 + 'say("done")')
    result = await api.run("go", config={"tools": ["backend:fake"]})
    for _ in range(4):
        (call,) = result.pending_approvals
        assert len(call.arguments_json) > 200_000
        await api.ConfirmToolCall(session_id=result.session_id, tool_call_id=call.id, allow=True)
        result = await api.wait(result.session_id)
    assert result.output == "done"


async def test_as_a_subagent_its_events_and_approvals_show_on_the_root(api, model, tmp_path):
    model.respond = consulting(EDIT + ASK)
    config = v1.AgentConfig(tools=["backend:fake"], workspace={"name": "shop"})
    stream = api.RunStream(task="go", config=config)
    events = await read_until(stream, "approval_requested")
    root, call = events[-1].session_id, events[-1].approval_requested.call
    await api.ConfirmToolCall(session_id=root, tool_call_id=call.id, allow=False, reason="not now")
    events += await read_all(stream)
    result = events[-1].turn_finished.result
    assert json.loads(result.output)["message"] == "not now"
    assert "backend_event" in {kind(each.event) for each in of_kind(events, "child_event")}
    assert b"new.txt" in await api.blob(root, result.changes.patch_blob_id)

    model.respond = consulting('say(open("new.txt").read())')
    assert (await api.run("again", session_id=root)).output == "new"
    await api.ReleaseSession(session_id=root)
    assert [*(tmp_path / "data" / "sessions").iterdir()] == []


async def test_an_interrupt_reaches_a_subagents_cli(api, model):
    model.respond = consulting(HANG)
    config = v1.AgentConfig(tools=["backend:fake"], workspace={"name": "shop"})
    stream = api.RunStream(task="go", config=config)
    events = await read_until(stream, lambda event: event.child_event.event.HasField("delta"))
    assert (await api.Interrupt(session_id=events[0].session_id)).interrupted
    result, patch = await ending(api, stream)
    assert (result.state, b"new.txt" in patch) == (v1.AGENT_STATE_INTERRUPTED, True)
    outcomes = (await api.wait(result.session_id)).tool_results
    assert [each.outcome for each in outcomes] == [v1.TOOL_OUTCOME_UNKNOWN]
