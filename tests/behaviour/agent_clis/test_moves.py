"""A CLI's session, and its turn, outlast the process and the server that began them."""

import asyncio
import json
import shutil

import pytest

from tests.support.calls import of_kind, read_all, read_until, refused
from tests.support.clis import CLIS, CliModel, git
from tests.support.fake_backend import ENVIRON, section
from tests.support.recording import processes_in
from tests.support.scripted import Say, Use
from turnkeep import v1
from turnkeep_server.backends import link
from turnkeep_server.base import limits
from turnkeep_server.base.errors import Refusal
from turnkeep_server.core.log import blob_parts
from turnkeep_server.core.rules import snapshots
from turnkeep_server.engine import quotas

CONFIG = v1.AgentConfig(backend="fake", workspace={"name": "shop"})
COUNT = "echo ran >> count.txt"
SLOW = f"{COUNT}; sleep 100"
replicas = pytest.mark.parametrize("store_url", ["postgres"], indirect=True)


@pytest.fixture(autouse=True)
def short_waits(monkeypatch):
    monkeypatch.setattr(quotas, "SECONDS_BEFORE_MOVING", 0.05)
    monkeypatch.setattr(link, "INTERRUPT_SECONDS", 0.05)  # The fake CLI never answers one.


@pytest.fixture
async def model():
    async with CliModel() as scripted:
        yield scripted


def resuming(*commands):
    """A fake CLI that, told to go on, asks for these, and reports that and what it was told."""
    verdicts = f"[run(each) for each in {list(commands)!r}]"
    return section(ON_RESUME=f"say(json.dumps([{verdicts}, ' '.join(texts)]))")


def report(result):
    assert result.state == v1.AGENT_STATE_COMPLETED, result
    return json.loads(result.output.rpartition("started;")[2])


async def begin(api, command, config=CONFIG):
    """Gives the session, and the approval that its CLI waits for."""
    waiting = await api.run(f"keep_transcript(); run({command!r})", config=config)
    return waiting.session_id, waiting.pending_approvals[0].id


async def until(condition):
    async with asyncio.timeout(30):
        while not condition():  # noqa: ASYNC110
            await asyncio.sleep(0.02)


def work(folder, session_id):
    return folder / "sessions" / session_id / "work"


async def decide(api, session_id, call_id, **fields):
    await api.ConfirmToolCall(session_id=session_id, tool_call_id=call_id, **fields)


@replicas
@pytest.mark.parametrize("name", CLIS)
async def test_a_real_clis_session_and_turn_outlast_their_replica_and_its_disk(
    name, spawn, serve, model, workspace, tmp_path
):
    cli = CLIS[name](model, tmp_path)
    toml = workspace.replace("[server]", "[server]\nlease_seconds = 3") + cli.toml()
    first = await spawn(toml, environ=cli.environ)
    config = v1.AgentConfig(backend=name, workspace={"name": "shop"}, model=cli.model_name)
    commit = "echo new > new.txt; git add .; git commit -qm mine; echo loose > loose.txt"
    model.script(cli.run(commit), Say("first-answer"), cli.run(COUNT))
    waiting = await first.api.run("first-question", config=config)
    session_id = waiting.session_id
    await decide(first.api, session_id, waiting.pending_approvals[0].id, allow=True)
    assert (await first.api.wait(session_id)).output == "first-answer"
    (call,) = (await first.api.run("second-question", session_id=session_id)).pending_approvals
    await first.kill()
    await until(lambda: not processes_in(tmp_path / "data"))
    shutil.rmtree(tmp_path / "data")

    second = (await serve(toml, environ=cli.environ, data_dir=str(tmp_path / "other"))).api
    model.script(cli.run(COUNT), Say("second-answer"))
    await decide(second, session_id, call.id, allow=True)
    result = await second.wait(session_id)
    assert (result.state, result.output) == (v1.AGENT_STATE_COMPLETED, "second-answer")
    for told in ("first-question", "first-answer", "second-question", "restored", "been approved"):
        assert told.encode() in model.requests[-1].body
    clone = work(tmp_path / "other", session_id)
    assert (clone / "count.txt").read_text() == "ran\n"
    assert git(clone, "log", "--format=%s") == "mine\nfiles"
    assert [each.path for each in result.changes.files] == ["count.txt", "loose.txt", "new.txt"]
    assert len(of_kind(await second.log(session_id), "approval_requested")) == 2


@pytest.mark.parametrize(
    ("decision", "verdict", "told", "count"),
    [
        (
            {"allow": True},
            "allow",
            f"approved, but has not run. Make it again, unchanged:\n- {COUNT}",
            "ran\n",
        ),
        (
            {"allow": True, "arguments_json": '{"command": "echo edit > count.txt"}'},
            "allow",
            COUNT,
            "edit\n",
        ),
        ({"allow": False, "reason": "not now"}, "deny", "denied (not now)", None),
    ],
)
async def test_a_long_wait_for_approval_holds_no_process_and_no_lease(
    serve, workspace, tmp_path, monkeypatch, decision, verdict, told, count
):
    monkeypatch.setattr(limits, "CLI_IDLE_SECONDS", 0.01)
    server = await serve(workspace + resuming(COUNT), environ=ENVIRON)
    session_id, call_id = await begin(server.api, COUNT, v1.AgentConfig(backend="fake"))
    await until(lambda: not server.parts.leases.held)
    assert processes_in(tmp_path / "data") == []
    assert [each.id for each in (await server.api.wait(session_id)).pending_approvals] == [call_id]

    await decide(server.api, session_id, call_id, **decision)
    verdicts, briefing = report(await server.api.wait(session_id))
    assert verdicts == [verdict] and told in briefing
    counted = work(tmp_path / "data", session_id) / "count.txt"
    assert (counted.read_text() if counted.exists() else None) == count


async def test_a_parked_approval_serves_one_call_and_only_the_one_that_was_shown(
    serve, workspace, monkeypatch
):
    monkeypatch.setattr(limits, "CLI_IDLE_SECONDS", 0.01)
    server = await serve(workspace + resuming("echo other", COUNT, COUNT), environ=ENVIRON)
    session_id, call_id = await begin(api := server.api, f"{COUNT}")
    await until(lambda: not server.parts.leases.held)
    monkeypatch.setattr(limits, "CLI_IDLE_SECONDS", 100)
    await decide(api, session_id, call_id, allow=True)
    for command in ("echo other", COUNT):
        (call,) = (await api.wait(session_id)).pending_approvals
        assert call.action.command == command
        await decide(api, session_id, call.id, allow=False)
    assert report(await api.wait(session_id))[0] == ["deny", "allow", "deny"]


async def test_a_parked_subagent_is_interrupted_at_once_with_its_patch(
    serve, workspace, monkeypatch, model
):
    monkeypatch.setattr(limits, "CLI_IDLE_SECONDS", 0.01)
    server = await serve(workspace + section(), environ=ENVIRON)
    task = 'keep_transcript(); open("new.txt", "w").write("new"); run("ls")'
    model.respond = lambda asked: Say(
        calls=[Use(asked.json["tools"][0]["function"]["name"], {"task": task})]
    )
    waiting = await server.api.run(
        "go", config={"tools": ["backend:fake"], "workspace": {"name": "shop"}}
    )
    assert waiting.state == v1.AGENT_STATE_WAITING_APPROVAL
    await until(lambda: not server.parts.leases.held)
    assert (await server.api.Interrupt(session_id=waiting.session_id)).interrupted
    result = await server.api.wait(waiting.session_id)
    assert [each.path for each in result.changes.files] == ["new.txt"]


@replicas
async def test_a_deploy_moves_turns_and_a_command_that_it_cut_off_is_not_run_again(
    serve, workspace, tmp_path
):
    toml = workspace + resuming(SLOW) + 'auto_approve = ["Bash"]\n'
    old = await serve(toml, environ=ENVIRON)
    started = await old.api.Start(task=f"keep_transcript(); run({SLOW!r})", config=CONFIG)
    session_id = started.session_id
    await until((work(tmp_path / "data", session_id) / "count.txt").exists)
    await old.stop()
    assert processes_in(tmp_path / "data") == []

    new = (await serve(toml, environ=ENVIRON, data_dir=str(tmp_path / "new"))).api
    verdicts, briefing = report(await new.wait(session_id))
    assert verdicts == ["deny"]
    assert "outcome is unknown" in briefing and f"- {SLOW}" in briefing and "restored" in briefing
    assert (work(tmp_path / "new", session_id) / "count.txt").read_text() == "ran\n"


async def test_after_kill_9_a_turn_goes_on_unless_its_transcript_went_with_the_disk(
    spawn, workspace, tmp_path
):
    server = await spawn(workspace + resuming(SLOW), environ=ENVIRON)
    api, sessions = server.api, []
    for _ in range(2):
        session_id, call_id = await begin(api, SLOW)
        await decide(api, session_id, call_id, allow=True)
        await until((work(tmp_path / "data", session_id) / "count.txt").exists)
        sessions.append(session_id)
    kept, lost = sessions
    await server.kill()
    await until(lambda: not processes_in(tmp_path / "data"))
    shutil.rmtree(work(tmp_path / "data", lost).parent)
    await server.start()
    await server.ready()

    assert report(await api.wait(kept))[0] == ["deny"]
    assert (work(tmp_path / "data", kept) / "count.txt").read_text() == "ran\n"
    assert (await api.wait(lost)).error.reason == v1.ERROR_REASON_BACKEND_LOST
    assert "A server was lost" in (await api.run("say(texts[0])", session_id=lost)).output


@replicas
async def test_a_replica_that_cannot_renew_its_lease_stops_its_cli(
    serve, workspace, tmp_path, monkeypatch
):
    server = await serve(workspace + resuming(), environ=ENVIRON, lease_seconds=2)
    stream = server.api.RunStream(task='keep_transcript(); say("on"); hang()', config=CONFIG)
    session_id = (await read_until(stream, "delta"))[-1].session_id

    async def unreachable(*_, **__):
        raise Refusal(v1.ERROR_REASON_STORE_UNAVAILABLE, "cut off")

    stream.cancel()
    with monkeypatch.context() as outage:
        outage.setattr(type(server.parts.store.cluster), "renew", unreachable)
        outage.setattr(type(server.parts.store), "claim", unreachable)
        await until(lambda: not processes_in(tmp_path / "data"))
    assert report(await server.api.wait(session_id))[0] == []


@replicas
async def test_a_replica_does_not_go_on_from_its_own_copy_once_that_is_stale(
    serve, workspace, tmp_path
):
    session_id = ""
    for number, folder in enumerate(["data", "other", "data"]):
        server = await serve(
            workspace + section(), environ=ENVIRON, data_dir=str(tmp_path / folder)
        )
        task = f'print({number}, file=open("turns", "a"), flush=True); say(open("turns").read())'
        result = await server.api.run(task, config={"backend": "fake"}, session_id=session_id)
        session_id = result.session_id
        await server.stop()
    assert result.output.split() == ["0", "1", "2"]


@replicas
async def test_a_session_from_before_snapshots_goes_on_only_where_its_files_are(
    serve, workspace, tmp_path, monkeypatch
):
    monkeypatch.setattr(quotas, "LEASES_TO_WAIT_FOR_HOME", 0.1)
    toml, read = workspace + section(), 'say(open("new.txt").read())'

    async def run_on(folder, task, **fields):
        server = await serve(toml, environ=ENVIRON, data_dir=str(tmp_path / folder))
        result = (await read_all(server.api.RunStream(task=task, **fields)))[
            -1
        ].turn_finished.result
        if folder == "away" and result.error.reason:
            with refused("FAILED_PRECONDITION", "BACKEND_UNSUPPORTED"):
                await server.api.ForkSession(session_id=result.session_id)
        await server.stop()
        return result

    with monkeypatch.context() as earlier_release:
        earlier_release.setattr(snapshots, "keep", lambda *_: None)
        first = await run_on("data", 'open("new.txt", "w").write("new")', config=CONFIG)
    session = {"session_id": first.session_id}
    failed = await run_on("away", read, **session)
    assert failed.error.reason == v1.ERROR_REASON_BACKEND_FILES_MISSING
    assert (await run_on("data", read, **session)).output == "new"
    assert (await run_on("away", read, **session)).output == "new"


async def test_a_fork_has_the_files_and_transcript_of_its_turn(serve, workspace):
    api = (await serve(workspace + section(), environ=ENVIRON)).api
    add = 'keep_transcript(); open("turns", "a").write("{}")'.format
    first = await api.run(add(1), config=CONFIG)
    await api.run(add(2), session_id=first.session_id)
    source = {"session_id": first.session_id, "through_turn_id": first.turn_id}
    with refused("FAILED_PRECONDITION", "BACKEND_UNSUPPORTED"):
        await api.ForkSession(**source, config=v1.AgentConfig())
    fork = (await api.ForkSession(**source)).session.session_id
    await api.ReleaseSession(session_id=first.session_id)

    transcript = 'open(os.path.expanduser("~/.claude/projects/work/transcript.jsonl"))'
    task = f'say(json.dumps([open("turns").read(), len({transcript}.readlines()), sys.argv[-1]]))'
    assert report(await api.run(task, session_id=fork)) == [
        "1",
        1,
        f"--resume={first.backend_session_id}",
    ]


async def test_each_turns_patch_is_whole_but_what_they_share_is_stored_once(
    serve, workspace, tmp_path
):
    server = await serve(workspace + section(), environ=ENVIRON)
    api, session_id, results = server.api, "", []
    for name, lines in ("m", 60_000), ("a", 10), ("z", 10):
        task = f'open("{name}", "w").write("".join(f"{{n:020}}\\n" for n in range({lines})))'
        results.append(await api.run(task, config=CONFIG, session_id=session_id))
        session_id = results[-1].session_id
    patch_ids = [each.changes.patch_blob_id for each in results]
    listings = [await server.parts.store.blob(session_id, each) for each in patch_ids]
    parts = dict(part for listing in listings for part in blob_parts.listed(listing))
    patch = await api.blob(session_id, patch_ids[-1])
    assert limits.BLOB_CHUNK_BYTES < len(patch) < sum(parts.values()) < 1.1 * len(patch)

    fork = (await api.ForkSession(session_id=session_id)).session.session_id
    await api.ReleaseSession(session_id=session_id)
    assert await api.blob(fork, patch_ids[-1]) == patch
    git(tmp_path / "shop", "apply", stdin=patch)
    assert len((tmp_path / "shop" / "m").read_text().split()) == 60_000
