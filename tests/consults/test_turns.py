"""How sessions treat a CLI. The fake one runs its question as Python."""

import json

import pytest

from tests.backends.test_faults import ENVIRON, section
from tests.support.calls import kind, of_kind, read_all, read_until, refused, tool
from tests.support.scripted import Say, Use
from turnkeep import v1

CONFIG = v1.AgentConfig(backend="fake", workspace={"name": "shop"})
EDIT = 'open("new.txt", "w").write("new"); '
HANG = EDIT + 'say("working"); hang()'
ASK = """
request = {"subtype": "can_use_tool", "tool_name": "Bash", "input": {"command": "ls"}}
send(type="control_request", request_id="r", request=request)
say(json.dumps(json.loads(sys.stdin.readline())["response"]["response"]))
"""
both_stores = pytest.mark.parametrize("store_url", ["sqlite", "postgres"], indirect=True)
replicas = pytest.mark.parametrize("store_url", ["postgres"], indirect=True)


@pytest.fixture
def toml(workspace):
    return workspace + section() + section("acp", "other")


@pytest.fixture
async def api(serve, toml):
    return (await serve(toml, environ=ENVIRON)).api


async def working(api, config=CONFIG, **fields):
    """A stream whose CLI has changed a file, said something, and hangs."""
    stream = api.RunStream(task=HANG, config=config, **fields)
    return stream, (await read_until(stream, "delta"))[-1].session_id


async def ending(api, stream):
    """The turn's result, and its patch."""
    result = (await read_all(stream))[-1].turn_finished.result
    return result, await api.blob(result.session_id, result.changes.patch_blob_id)


def consulting(task):
    """A model that puts the task to the fake CLI, and then repeats what it was told."""

    def respond(received):
        if received.messages[-1].role == "tool":
            return Say(received.messages[-1].text)
        return Say(calls=[Use(received.tools[0], {"task": task})])

    return respond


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


async def test_it_cannot_be_paused_steered_forked_or_swapped(api):
    stream, session_id = await working(api)
    for call in (
        lambda: api.Pause(session_id=session_id),
        lambda: api.SendMessage(session_id=session_id, message="m", on_busy=v1.ON_BUSY_STEER),
        lambda: api.ForkSession(session_id=session_id),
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


async def test_turns_past_the_cap_wait_and_say_why(serve, toml):
    api = (await serve(toml, environ=ENVIRON, max_cli_processes=1)).api
    _, first = await working(api)
    second = api.RunStream(task='say("at last")', config=CONFIG)
    await read_until(second, lambda event: event.state_changed.wait_reason == "cli_capacity")
    await api.Interrupt(session_id=first)
    assert (await read_all(second))[-1].turn_finished.result.output == "at last"


async def test_backends_and_named_agents_are_listed(serve, toml):
    agents = '[agents.coder]\nbackend = "fake"\n[agents.plain]\ndescription = "Talks."\n'
    api = (await serve(toml + agents, environ=ENVIRON)).api
    listed = {each.name: each for each in (await api.ListBackends()).backends}
    assert [*listed] == ["claude-code", "codex", "gemini", "fake", "other", "coder", "plain"]
    assert not listed["codex"].enabled and "[backends.codex]" in listed["codex"].detail
    assert (listed["fake"].available, listed["fake"].version) == (True, "9.9.9")
    assert [listed[name].local_cli for name in ("fake", "coder")] == [True, False]
    assert [listed[name].supports.turn_control for name in ("coder", "plain")] == [False, True]
    assert (await api.run('say("named")', config={"agent_id": "coder"})).output == "named"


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


async def test_after_kill_9_the_question_is_not_put_again(spawn, toml):
    server = await spawn(toml, environ=ENVIRON)
    stream, session_id = await working(server.api)
    stream.cancel()
    await server.restart()
    result = await server.api.wait(session_id)
    assert result.error.reason == v1.ERROR_REASON_BACKEND_LOST
    assert b"new.txt" in await server.api.blob(session_id, result.changes.patch_blob_id)
    events = of_kind(await server.api.log(session_id), "backend_event")
    assert sum('"init"' in each.raw_json for each in events) == 1
    assert (await server.api.run('say("on")', session_id=session_id)).output == "on"


@replicas
async def test_turns_go_to_the_replica_that_has_the_files(serve, toml, tmp_path):
    home = await serve(toml, environ=ENVIRON)
    away = (await serve(toml, environ=ENVIRON, data_dir=str(tmp_path / "away"))).api
    stream, session_id = await working(home.api)
    assert (await away.Interrupt(session_id=session_id)).interrupted
    assert b"new.txt" in (await ending(home.api, stream))[1]
    assert (await away.run('say(open("new.txt").read())', session_id=session_id)).output == "new"
    assert not (tmp_path / "away" / "sessions").exists()

    await home.stop()
    await away.ReleaseSession(session_id=session_id)
    returned = await serve(toml, environ=ENVIRON)
    await returned.manager.files.delete_if_released([session_id])
    assert [*(tmp_path / "data" / "sessions").iterdir()] == []


@replicas
async def test_a_turn_whose_files_are_gone_fails_and_says_so(serve, toml, tmp_path):
    home = await serve(toml, environ=ENVIRON)
    session_id = (await home.api.run('say("hi")', config=CONFIG)).session_id
    await home.stop()
    away = await serve(toml, environ=ENVIRON, data_dir=str(tmp_path / "away"), lease_seconds=1)
    events = await read_all(away.api.RunStream(task='say("afresh")', session_id=session_id))
    assert of_kind(events, "state_changed")[0].wait_reason == "files_elsewhere"
    assert events[-1].turn_finished.result.error.reason == v1.ERROR_REASON_BACKEND_FILES_MISSING
