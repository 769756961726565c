import asyncio

import pytest

from tests.support.calls import of_kind, read_all, read_until, refused, tool
from tests.support.scripted import Gate, Say, Use
from turnkeep import v1


async def test_a_released_session_is_unknown_to_every_rpc(api, model):
    model.script(Say(calls=[Use("add")]))
    waiting = await api.run(config={"client_tools": [tool("add")]})
    session_id, call_id = waiting.session_id, waiting.pending_tool_calls[0].id
    releases = await asyncio.gather(*(api.ReleaseSession(session_id=session_id) for _ in range(3)))
    assert sum(response.released for response in releases) == 1
    for rpc, fields in [
        *((rpc, {}) for rpc in (api.Status, api.Wait, api.ListEvents, api.Pause, api.Resume)),
        *((rpc, {}) for rpc in (api.Interrupt, api.Stop)),
        (api.Start, {"task": "hi"}),
        (api.SendMessage, {"message": "hi"}),
        (api.AbortAttempt, {"attempt": {"task_id": "t", "dispatch_generation": 1}}),
        (api.SubmitToolResult, {"results": [{"tool_call_id": call_id}]}),
        (api.ConfirmToolCall, {"tool_call_id": call_id, "allow": True}),
    ]:
        with refused("NOT_FOUND", "SESSION_NOT_FOUND"):
            await rpc(session_id=session_id, **fields)
    assert not (await api.ListSessions()).sessions
    assert not (await api.ReleaseSession(session_id="ses_unknown")).released


async def test_release_frees_the_key_but_a_late_retry_does_not_start_again(api, model):
    await api.CreateSession(session_key="k", request_id="create")
    first = await api.run("old", session_key="k", request_id="run")
    await api.ReleaseSession(session_id=first.session_id)
    with refused("NOT_FOUND", "REQUEST_RELEASED"):
        await api.run("old", session_key="k", request_id="run")
    with refused("NOT_FOUND", "REQUEST_RELEASED"):
        await api.CreateSession(session_key="k", request_id="create")
    assert (await api.run("new", session_key="k")).session_id != first.session_id
    assert [message.text for message in model.requests[-1].messages] == ["new"]


async def test_release_stops_the_turns_and_ends_their_streams(api, model):
    model.script(Say("half", gate := Gate()))
    stream = api.RunStream(task="hi")
    session_id = (await read_until(stream, "delta"))[0].session_id
    await api.SendMessage(session_id=session_id, message="queued")
    watch = api.Watch(session_id=session_id, follow=True)
    await read_until(watch, "delta")
    await api.ReleaseSession(session_id=session_id)
    await gate.abandoned()
    assert (await read_all(stream))[-1].turn_finished.result.state == v1.AGENT_STATE_STOPPED
    assert len(of_kind(await read_all(watch), "turn_finished")) == 2
    assert len(model.requests) == 1


async def test_a_reply_that_races_the_release_does_not_revive_the_session(serve, model):
    server = await serve()
    gates = [Gate() for _ in range(10)]
    model.script(*(Say(gate, "late") for gate in gates))
    for gate in gates:
        started = await server.api.Start(task="hi")
        await gate.reached()
        releasing = server.api.ReleaseSession(session_id=started.session_id)
        gate.open()
        assert (await releasing).released
    await server.stop()
    assert not (await (await serve()).api.ListSessions()).sessions


@pytest.mark.parametrize("store_url", ["sqlite"], indirect=True)
async def test_released_text_is_in_neither_the_database_file_nor_its_wal(api, model, tmp_path):
    def on_disk():
        """Less the labels in the usage ledger's own spelling, as those outlive a release."""
        files = b"".join(path.read_bytes() for path in tmp_path.glob("turnkeep.db*"))
        return files.replace(b'{"hushed%20label":"hushed%20value"}', b"")

    model.script(
        Say(
            "hushed reply", reasoning="hushed thought", calls=[Use("add", {"a": "hushed argument"})]
        ),
        Say("hushed draft", gate := Gate(), "hushed late"),
    )
    waiting = await api.run(
        "hushed task",
        session_key="hushed key",
        request_id="r",
        labels={"hushed label": "hushed value"},
        context_json='"hushed context"',
        attachments=[{"media_type": "text/plain", "data": b"hushed file"}],
        config={"system_prompt": "hushed prompt", "client_tools": [tool("add")]},
    )
    await api.answer(waiting.session_id, waiting.pending_tool_calls[0], "hushed blob" * 50_000)
    await gate.reached()
    await api.run("a neighbour")
    assert b"hushed task" in on_disk()
    await api.ReleaseSession(session_id=waiting.session_id)
    assert b"hushed" not in on_disk()
    gate.open()
    await api.run()
    assert b"hushed" not in on_disk()
    assert b"a neighbour" in on_disk()
