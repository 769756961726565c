"""The same client code drives each of the three real CLIs, through the API."""

import pytest

from tests.support.calls import of_kind, read_all, read_until
from tests.support.clis import CLIS, CliModel, git, picture
from tests.support.scripted import Gate, Say
from turnkeep import v1


@pytest.fixture
async def model():
    async with CliModel() as scripted:
        yield scripted


@pytest.mark.parametrize("name", CLIS)
async def test_a_coding_task_from_question_to_patch(name, serve, model, workspace, tmp_path):
    cli = CLIS[name](model, tmp_path)
    server = await serve(workspace + cli.toml(), environ=cli.environ)
    api = server.api
    (listed,) = [each for each in (await api.ListBackends()).backends if each.name == name]
    assert (listed.available, listed.version, listed.local_cli) == (True, cli.version, True)
    assert (listed.detail, model.requests) == ("", [])  # A probe spends no tokens.

    config = v1.AgentConfig(backend=name, workspace={"name": "shop"}, model=cli.model_name)
    session_id = (await api.CreateSession(config=config)).session.session_id
    clone = tmp_path / "data" / "sessions" / session_id / "work"
    model.script(
        cli.write("denied.txt", "no\n"),
        cli.write("new.txt", "new\n"),
        Say("Do", "ne"),
    )
    image = v1.Attachment(media_type="image/png", data=picture().data)
    stream = api.RunStream(task="first-question", session_id=session_id, attachments=[image])
    events = []
    for allow in (False, True):
        events += await read_until(stream, "approval_requested")
        (call,) = (await api.wait(session_id)).pending_approvals
        assert call.name == cli.edit_tool
        await api.ConfirmToolCall(session_id=session_id, tool_call_id=call.id, allow=allow)
    events += await read_all(stream)
    result = events[-1].turn_finished.result
    assert (result.state, result.output) == (v1.AGENT_STATE_COMPLETED, "Done")
    assert "".join(delta.text for delta in of_kind(events, "delta")) == "Done"
    assert v1.BACKEND_CHANNEL_TOOL in {each.channel for each in of_kind(events, "backend_event")}
    assert result.backend_session_id and result.usage.output_tokens > 0
    [used] = (await api.GetUsage()).rows
    assert (used.usage, used.turns, used.calls) == (result.usage, 1, 1)
    assert used.unpriced_calls == (not result.usage.HasField("cost_micros"))
    assert b"image/" in model.requests[0].body

    await server.stop()
    api = (await serve(workspace + cli.toml(), environ=cli.environ)).api
    model.script(Say("Half an answer", gate := Gate()))
    stream = api.RunStream(task="second-question", session_id=session_id)
    await read_until(stream, "delta")
    assert b"first-question" in model.requests[-1].body
    assert (await api.Interrupt(session_id=session_id)).interrupted
    await gate.abandoned()
    result = (await read_all(stream))[-1].turn_finished.result
    assert (result.state, result.output) == (v1.AGENT_STATE_INTERRUPTED, "Half an answer")
    assert result.changes.base_commit == git(tmp_path / "shop", "rev-parse", "HEAD")
    git(tmp_path / "shop", "apply", stdin=await api.blob(session_id, result.changes.patch_blob_id))
    assert sorted(path.name for path in (tmp_path / "shop").glob("*.txt")) == ["new.txt", "old.txt"]

    assert (await api.ReleaseSession(session_id=session_id)).released
    assert not clone.parent.exists()
