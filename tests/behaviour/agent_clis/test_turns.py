"""How sessions treat a CLI. The fake one runs its question as Python."""

import asyncio
import json

import pytest

from tests.support import tenants
from tests.support.calls import kind, of_kind, read_all, read_until, refused, tool
from tests.support.fake_backend import ENVIRON, section
from tests.support.scripted import Say, Use
from turnkeep import v1
from turnkeep_server.backends import link
from turnkeep_server.engine import quotas
from turnkeep_server.runners import local_folders
from turnkeep_server.stored.v1.record_pb2 import Record

CONFIG = v1.AgentConfig(backend="fake", workspace={"name": "shop"})
EDIT = 'open("new.txt", "w").write("new"); '
HANG = EDIT + 'open("asked.txt", "a").write("once;"); say("working"); hang()'
ASK = """
request = {"subtype": "can_use_tool", "tool_name": "Bash", "input": {"command": "ls"}}
send(type="control_request", request_id="r", request=request)
say(json.dumps(json.loads(sys.stdin.readline())["response"]["response"]))
"""
both_stores = pytest.mark.parametrize("store_url", ["sqlite", "postgres"], indirect=True)
replicas = pytest.mark.parametrize("store_url", ["postgres"], indirect=True)


@pytest.fixture(autouse=True)
def short_interrupts(monkeypatch):
    """The fake CLI never answers an interrupt, so each would be waited out in full."""
    monkeypatch.setattr(link, "INTERRUPT_SECONDS", 0.05)


@pytest.fixture
def short_wait_for_home(monkeypatch):
    monkeypatch.setattr(quotas, "LEASES_TO_WAIT_FOR_HOME", 1)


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


async def test_turns_past_the_cap_wait_and_say_why(serve, toml):
    api = (await serve(toml, environ=ENVIRON, max_cli_processes=1)).api
    _, first = await working(api)
    second = api.RunStream(task='say("at last")', config=CONFIG)
    await read_until(second, lambda event: event.state_changed.wait_reason == "cli_capacity")
    await api.Interrupt(session_id=first)
    assert (await read_all(second))[-1].turn_finished.result.output == "at last"


async def waiting_for_a_cli(api, task, **fields):
    stream = api.RunStream(task=task, config=CONFIG, **fields)
    events = await read_until(stream, lambda e: e.state_changed.wait_reason == "cli_capacity")
    stream.cancel()
    return events[-1].session_id


async def test_a_low_priority_turn_comes_last_for_a_cli(serve, toml):
    api = (await serve(toml, environ=ENVIRON, max_cli_processes=1)).api
    _, first = await working(api)
    batch = await waiting_for_a_cli(api, HANG, priority=v1.PRIORITY_LOW)
    live = await waiting_for_a_cli(api, 'say("not held up")')
    await api.Interrupt(session_id=first)
    assert (await api.wait(live, timeout=30)).output == "not held up"
    await api.Interrupt(session_id=batch)


async def test_owners_take_turns_for_the_clis(serve, toml):
    environ = ENVIRON | tenants.ENVIRON
    allowed = "".join(
        f'[owners.{name}]\nallow = ["backend:*", "workspace:*"]\n' for name in ("acme", "bolt")
    )
    server = await serve(toml + allowed + tenants.TOML, environ=environ, max_cli_processes=1)
    acme, bolt = tenants.tenant(server, "acme"), tenants.tenant(server, "bolt")
    _, first = await working(acme)
    await waiting_for_a_cli(acme, 'say("next")')
    hanging = await waiting_for_a_cli(acme, HANG)
    last = await waiting_for_a_cli(bolt, 'say("not starved")')
    await acme.Interrupt(session_id=first)
    assert (await bolt.wait(last)).output == "not starved"
    await acme.Interrupt(session_id=hanging)


async def test_a_turn_that_waits_for_a_cli_outlives_kill_9(spawn, toml):
    one_at_a_time = toml.replace("[server]", "[server]\nmax_cli_processes = 1")
    server = await spawn(one_at_a_time, environ=ENVIRON)
    stream, first = await working(server.api)
    stream.cancel()
    second = await waiting_for_a_cli(server.api, 'say("at last")')
    await server.restart()
    assert (await server.api.wait(first)).error.reason == v1.ERROR_REASON_BACKEND_LOST
    assert (await server.api.wait(second)).output == "at last"


@replicas
async def test_a_turn_that_waits_for_a_cli_outlives_a_deploy_and_moves_home(
    serve, toml, tmp_path, short_wait_for_home
):
    old = await serve(toml, environ=ENVIRON, max_cli_processes=1)
    stream, first = await working(old.api)
    stream.cancel()
    second = await waiting_for_a_cli(old.api, 'say("at last")')
    old.parts.shutdown.begin()
    await old.api.Interrupt(session_id=first)
    await old.stop()
    new = await serve(toml, environ=ENVIRON, data_dir=str(tmp_path / "new"), lease_seconds=0.5)
    assert (await new.api.wait(second)).output == "at last"
    events = await read_all(new.api.RunStream(task='say("again")', session_id=second))
    assert "files_elsewhere" not in {each.wait_reason for each in of_kind(events, "state_changed")}
    assert events[-1].turn_finished.result.output == "again"


async def test_a_turn_that_waited_for_a_cli_is_held_to_the_spend_limit(serve, toml, model):
    prices = "[providers.openai]\nprices = { scripted = { input = 1.0, output = 1.0 } }\n"
    limited = f"{toml}{prices}[limits]\nusd_per_day = 1\n"
    api = (await serve(limited, environ=ENVIRON, max_cli_processes=1)).api
    _, first = await working(api)
    second = await waiting_for_a_cli(api, 'say("spent more")')
    model.script(Say("two dollars", usage=(2_000_000, 0, 0, 0)))
    await api.run()
    await api.Interrupt(session_id=first)
    assert (await api.wait(second)).error.reason == v1.ERROR_REASON_SPEND_LIMIT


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


@replicas
async def test_a_server_deletes_what_another_left_in_a_shared_folder(
    serve, toml, tmp_path, monkeypatch
):
    monkeypatch.setattr(local_folders, "SWEEP_SECONDS", 0.05)
    staying, leaving = await serve(toml, environ=ENVIRON), await serve(toml, environ=ENVIRON)
    session_id = (await leaving.api.run('say("hi")', config=CONFIG)).session_id
    await leaving.stop()
    await staying.api.ReleaseSession(session_id=session_id)
    async with asyncio.timeout(10):
        while any((tmp_path / "data" / "sessions").iterdir()):  # noqa: ASYNC110
            await asyncio.sleep(0.05)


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


async def test_only_the_operator_is_shown_why_a_named_agent_cannot_run(serve):
    broken = section(ON_VERSION="sys.exit('no /srv/private for ' + os.environ['KEY'])")
    toml = broken + '[agents.coder]\nbackend = "fake"\n[owners.acme]\nallow = ["agent:*"]\n'

    async def detail(api):
        (coder,) = [each for each in (await api.ListBackends()).backends if each.name == "coder"]
        assert not coder.available
        return coder.detail

    unguarded = await serve(toml, environ=ENVIRON)
    cause = await detail(unguarded.api)
    assert cause.startswith("backend fake: ") and cause.endswith("(no /srv/private for [secret])")
    await unguarded.stop()

    guarded = await serve(toml + tenants.TOML, environ=ENVIRON | tenants.ENVIRON)
    assert await detail(tenants.tenant(guarded, "ops", "admin")) == cause
    shown = await detail(tenants.tenant(guarded, "acme"))
    assert "BACKEND_UNAVAILABLE" in shown and "fake" not in shown and "/srv" not in shown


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
    await returned.parts.files.delete_if_released([session_id])
    assert [*(tmp_path / "data" / "sessions").iterdir()] == []
