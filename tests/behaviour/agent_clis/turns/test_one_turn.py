"""What a CLI's turn stores, what it refuses, and how it ends."""

import json

import pytest

from tests.behaviour.agent_clis.turns.tasks import ASK, CONFIG, EDIT, ending, working
from tests.support.calls import kind, of_kind, read_all, refused, tool
from tests.support.fake_backend import ENVIRON
from turnkeep import v1

both_stores = pytest.mark.parametrize("store_url", ["sqlite", "postgres"], indirect=True)


@both_stores
async def test_every_event_is_kept_in_order_and_a_large_one_in_a_blob(api):
    code = (
        'for n in range(600): send(type="novel", n=n)\nsend(type="big", x="x" * 2**20); say("ok")'
    )
    result = await api.run(code, config=CONFIG)
    assert (result.state, result.output) == (v1.AGENT_STATE_COMPLETED, "ok")
    assert (result.changes.patch_blob_id, len(result.changes.base_commit)) == ("", 40)
    events = of_kind(await api.log(result.session_id), "backend_event")
    assert [json.loads(e.raw_json)["n"] for e in events if '"novel"' in e.raw_json] == [*range(600)]
    (big,) = [each.raw_blob_id for each in events if each.raw_blob_id]
    assert len(json.loads(await api.blob(result.session_id, big))["x"]) == 2**20


async def test_a_crash_keeps_the_text_and_the_patch_and_the_session_goes_on(api):
    stream = api.RunStream(task=EDIT + 'say("so far"); os._exit(3)', config=CONFIG)
    result, patch = await ending(api, stream)
    assert (result.error.reason, result.output) == (v1.ERROR_REASON_BACKEND_CRASHED, "so far")
    assert b"new.txt" in patch
    again = await api.run("say(sys.argv[-1] + ' '.join(sys.argv))", session_id=result.session_id)
    assert result.backend_session_id in again.output
    assert again.backend_session_id != result.backend_session_id


async def test_text_of_any_media_type_follows_the_question(api):
    attachment = v1.Attachment(media_type="application/json", name="a.json", data=b'{"a": 1}')
    task = 'say(request["params"]["prompt"][1]["text"])'
    result = await api.run(task, config={"backend": "other"}, attachments=[attachment])
    assert result.output == "Attachment 'a.json':\n{\"a\": 1}"


async def test_an_approval_can_be_edited_or_time_out(api):
    waiting = await api.run(ASK, config=CONFIG)
    (call,) = waiting.pending_approvals
    assert (waiting.state, call.name) == (v1.AGENT_STATE_WAITING_APPROVAL, "Bash")
    await api.ConfirmToolCall(
        session_id=waiting.session_id,
        tool_call_id=call.id,
        allow=True,
        arguments_json='{"command": "pwd"}',
    )
    answer = json.loads((await api.wait(waiting.session_id)).output)
    assert (answer["behavior"], answer["updatedInput"]) == ("allow", {"command": "pwd"})

    impatient = v1.AgentConfig(backend="fake", approval_timeout={"nanos": 10**7})
    events = await read_all(api.RunStream(task=ASK, config=impatient))
    assert json.loads(events[-1].turn_finished.result.output)["behavior"] == "deny"
    assert of_kind(events, "tool_finished")[0].result.outcome == v1.TOOL_OUTCOME_DENIED


@pytest.mark.parametrize("rpc", ["Interrupt", "Stop"])
async def test_a_turn_that_is_ended_has_its_text_and_patch(api, rpc):
    stream, session_id = await working(api)
    await getattr(api, rpc)(session_id=session_id)
    assert kind((await api.log(session_id))[-1]) == "turn_finished"
    result, patch = await ending(api, stream)
    assert (result.output, result.stop_reason) == ("working", v1.STOP_REASON_INTERRUPTED)
    assert b"new.txt" in patch


async def test_only_a_budget_limits_its_time(api):
    config = v1.AgentConfig(backend="fake", budget={"max_duration": {"nanos": 5 * 10**8}})
    assert (await api.run("hang()", config=config)).error.reason == v1.ERROR_REASON_DURATION_BUDGET


@pytest.mark.parametrize(
    ("fields", "code", "reason", "field"),
    [
        ({"backend": "nobody"}, "INVALID_ARGUMENT", "INVALID_FIELD", "config.backend"),
        ({"backend": "codex"}, "FAILED_PRECONDITION", "BACKEND_UNAVAILABLE", None),
        ({"temperature": 0}, "FAILED_PRECONDITION", "BACKEND_UNSUPPORTED", "config.temperature"),
        ({"step_mode": True}, "FAILED_PRECONDITION", "BACKEND_UNSUPPORTED", "config.step_mode"),
        ({"client_tools": [tool()]}, "FAILED_PRECONDITION", "BACKEND_UNSUPPORTED", None),
        (
            {"workspace": {"name": "x"}},
            "INVALID_ARGUMENT",
            "INVALID_FIELD",
            "config.workspace.name",
        ),
        (
            {"workspace": {"name": "shop", "ref": "--upload-pack=x"}},
            "INVALID_ARGUMENT",
            "INVALID_FIELD",
            "config.workspace.ref",
        ),
    ],
)
async def test_what_cannot_work_is_refused_before_anything_is_stored(
    api, fields, code, reason, field
):
    with refused(code, reason, field):
        await api.run(config=v1.AgentConfig(**{"backend": "fake"} | fields))
    assert not (await api.ListSessions()).sessions


async def test_it_cannot_be_paused_steered_or_swapped(api):
    stream, session_id = await working(api)
    for call in (
        lambda: api.Pause(session_id=session_id),
        lambda: api.SendMessage(session_id=session_id, message="m", on_busy=v1.ON_BUSY_STEER),
        lambda: api.Start(session_id=session_id, task="m", config=v1.AgentConfig()),
        lambda: api.Start(session_id=session_id, task="m", config={"backend": "fake"}),
    ):
        with refused("FAILED_PRECONDITION", "BACKEND_UNSUPPORTED"):
            await call()
    await api.SendMessage(
        session_id=session_id, message='say("next")', on_busy=v1.ON_BUSY_INTERRUPT
    )
    assert (await ending(api, stream))[0].state == v1.AGENT_STATE_INTERRUPTED
    assert (await api.wait(session_id)).output == "next"


async def test_after_kill_9_a_cli_with_no_transcript_is_not_asked_again(spawn, toml):
    server = await spawn(toml, environ=ENVIRON)
    stream, session_id = await working(server.api)
    stream.cancel()
    await server.restart()
    result = await server.api.wait(session_id)
    assert result.error.reason == v1.ERROR_REASON_BACKEND_LOST
    patch = await server.api.blob(session_id, result.changes.patch_blob_id)
    assert b"new.txt" in patch and patch.count(b"once;") == 1
    assert (await server.api.run('say("on")', session_id=session_id)).output == "on"
