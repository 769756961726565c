"""One suite for the three real CLIs. Each start costs seconds, so a test follows a whole story."""

import asyncio
import json

import pytest
from aiohttp import web

from tests.support.clis import (
    CLIS,
    COMPILED,
    INSTALLED,
    CliModel,
    as_if_elsewhere,
    git,
    make_repository,
    picture,
    serving,
)
from tests.support.recording import ALLOW, DENY, Recording, processes_in
from tests.support.sandboxes import using
from tests.support.scripted import Fail, Gate, Say
from turnkeep import v1
from turnkeep_server.backends.backend import BackendError, Decision, Failure, Question
from turnkeep_server.core.log.conversation.messages import Media


@pytest.fixture
async def model():
    async with CliModel() as scripted:
        yield scripted


@pytest.fixture(params=CLIS)
def cli(request, model, tmp_path):
    return CLIS[request.param](model, tmp_path)


@pytest.fixture
def start(cli, configure):
    async def start(toml="", workspace="", **overrides):
        backends = configure(cli.toml(**overrides) + toml, cli.environ)
        place = await backends.workspaces.open("s1", workspace)
        backend = backends.get(cli.name)._backend  # Probing has tests of its own.

        def ask(text, receiver, **fields):
            return backend.consult(Question(text, place.cwd, place.state, **fields), receiver)

        return backends, place, ask

    return start


def only(name):
    return pytest.mark.parametrize("cli", [name], indirect=True)


async def test_detect_says_how_to_log_in(cli, configure):
    found = await configure(cli.toml(pass_env=[]), cli.environ).get(cli.name).detect()
    assert (found.available, found.failure) == (False, Failure.AUTHENTICATION)
    assert cli.key in found.detail


async def test_a_conversation_streams_resumes_and_is_forgotten(cli, start, model, tmp_path):
    backends, place, ask = await start()
    (place.cwd / "private.txt").write_text("never-inlined")
    (place.state / "private.md").write_text("never-inlined")
    model.script(
        Say("Hel", "lo 🌍", reasoning="pondering", usage=(100, 20, 30, 0)),
        Say("Again", usage=(200, 7, 0, 0)),
    )
    first = Recording()
    question = "/help @private.txt " + "long " * 40_000 + "end-of-question"
    system = f"--be-brief @{place.state}/private.md @../../private.md " + "rule " * 40_000 + "fin"
    effort = "low" if backends.get(cli.name).supports.reasoning_effort else ""
    answer = await ask(
        question, first, system_prompt=system, model=cli.model_name, reasoning_effort=effort
    )

    assert (answer.text, first.messages, first.deltas[0]) == ("Hello 🌍", ["Hello 🌍"], "Hel")
    assert "ponder" in first.thoughts.replace("*", "").replace("\n", "")
    assert first.sessions == [answer.session_id]
    assert first.tokens == (100, 20, 30, 0)
    assert len(first.on("result")) == 1
    assert all(json.loads(event.raw_json) for event in first.events if event.raw_json)
    (sent,) = model.requests
    assert sent.model == cli.model_name
    assert question.encode() in sent.body
    assert b"--be-brief" in sent.body and b"rule " * 40_000 + b"fin" in sent.body
    assert b"never-inlined" not in sent.body
    assert not effort or b'"effort":"low"' in sent.body

    _, _, ask = await start(using("landlock"))  # As after a restart, which shows it other paths.
    second = Recording()
    attachments = [picture(), Media("text/plain", "notes.txt", data=b"\xef\xbb\xbffrom-the-notes")]
    again = await ask(
        "--version",
        second,
        resume=answer.session_id,
        attachments=attachments,
        model=cli.model_name,
        system_prompt="a-new-rule",
    )
    assert (again.text, second.messages, second.tokens) == ("Again", ["Again"], (200, 7, 0, 0))
    body = model.requests[1].body
    for expected in ("end-of-question", "Hello", "--version", "image/", "from-the-notes"):
        assert expected.encode() in body
    assert b"a-new-rule" in body
    assert b"\\nfrom-the-notes" in body  # With no byte order mark before it.
    # At $3, $0.30 if cached, and $15 for a million tokens; the second turn's is its own alone.
    costs = (519, 705) if backends.get(cli.name).reports_cost else (0, 0)
    assert (first.cost, second.cost) == costs

    await backends.forget("s1")
    kept = [path for path in tmp_path.rglob("*") if path.is_file()]
    assert [path for path in kept if b"end-of-question" in path.read_bytes()] == []


async def test_approved_work_becomes_a_patch_and_nothing_else_runs(cli, start, model, tmp_path):
    source = tmp_path / "source"
    rules = {name: f"rules-in-{name}" for name in ("CLAUDE.md", "AGENTS.md", "GEMINI.md")}
    base = make_repository(source, {"a.txt": "a\n", **rules, **cli.traps("touch $HOME/sprung")})
    backends, place, ask = await start('[workspaces.shop]\ngit = "source"', "shop")
    model.script(
        cli.write("new.txt", "made\n", "Writing."),
        cli.run("touch denied.txt"),
        cli.run("rm a.txt && git commit -qam Removed"),
        Say("Done."),
    )
    seen = Recording(ALLOW, DENY, ALLOW)
    answer = await ask("@a.txt change things", seen)

    assert (answer.text, seen.messages) == ("Done.", ["Writing.", "Done."])
    assert [name for name, _ in seen.asked] == [cli.edit_tool, *[cli.command_tool] * 2]
    assert "made" in str(seen.asked[0]) and "touch denied.txt" in str(seen.asked[1])
    started = [event.item_id for event in seen.on("tool")]
    assert len(set(started)) == 3
    assert [event.item_id for event in seen.on("tool_result")] == started
    assert seen.tokens[:2] == (40, 20)
    assert not [*tmp_path.rglob("sprung")]
    assert model.requests[0].body.count(rules[cli.instructions].encode()) == 1
    assert git(place.cwd, "log", "-1", "--format=%s") == "Removed"
    changes = await backends.workspaces.differences("s1")
    assert changes.base_commit == base
    git(source, "apply", "--index", stdin=changes.patch)
    assert git(source, "status", "--short").split("\n") == ["D  a.txt", "A  new.txt"]
    assert (source / "new.txt").read_text() == "made\n"


async def test_approvals_have_one_shape_which_auto_approve_matches(cli, start, model):
    _, place, ask = await start(auto_approve=["touch ok*", "write:src/*"])
    (place.cwd / "src").mkdir()
    (place.cwd / "other").mkdir()
    (place.cwd / "src" / "link").symlink_to("../other")
    chained = "touch ok; touch 'no 1' \"no-$USER\""
    model.script(
        cli.run("touch ok 'ok 2'"),
        cli.write("src/a.txt", "a\n"),
        cli.run(chained),
        cli.write("src/link/b.txt", "b\n"),
        Say("Done."),
    )
    seen = Recording(DENY, DENY)
    await ask("go", seen)
    written = v1.FileAction(path="other/b.txt", operation=v1.FILE_OPERATION_WRITE, diff="+b\n")
    assert seen.actions == [v1.Action(command=chained), v1.Action(files=[written])]
    made = {path.name for path in place.cwd.rglob("[!.]*") if path.is_file()}
    assert made == {"ok", "ok 2", "a.txt"}


async def test_an_interrupt_leaves_no_process_and_a_session_that_resumes(cli, start, model):
    _, place, ask = await start(auto_approve=[cli.edit_tool[:-1] + "*"])
    gate = Gate()
    model.script(cli.write("kept.txt", "kept\n"), Say("Partial ", gate, "never"))
    streaming = Recording()
    consult = asyncio.create_task(ask("first-question", streaming))
    await streaming.until(lambda: streaming.draft)
    consult.cancel()
    with pytest.raises(asyncio.CancelledError):
        await consult
    assert processes_in(place.cwd) == []
    assert (streaming.asked, streaming.deltas) == ([], ["Partial "])
    assert (place.cwd / "kept.txt").exists()

    model.script(cli.run("touch unanswered.txt"))
    waiting = Recording()
    consult = asyncio.create_task(ask("second-question", waiting, resume=streaming.sessions[-1]))
    await waiting.until(lambda: waiting.asked)
    consult.cancel()
    with pytest.raises(asyncio.CancelledError):
        await consult
    assert (waiting.withdrawn, processes_in(place.cwd)) == (1, [])

    model.script(Say("Back."))
    assert (await ask("third", Recording(), resume=waiting.sessions[-1])).text == "Back."
    body = model.requests[-1].body
    assert b"first-question" in body and b"second-question" in body
    assert not (place.cwd / "unanswered.txt").exists()


async def test_a_missing_session_is_never_a_fresh_start(start, model):
    _, _, ask = await start()
    seen = Recording()
    with pytest.raises(BackendError, match="start a new session") as caught:
        await ask("hi", seen, resume="0199a213-81c0-7800-8aa1-bbab2a035a53")
    assert (caught.value.kind, seen.sessions, model.requests) == (Failure.SESSION_LOST, [], [])


async def test_a_refused_key_fails_at_once_unshown_and_spoils_nothing(cli, start, model):
    _, _, ask = await start()
    key = cli.environ[cli.key]
    model.respond = lambda _: Fail(401, f"the key {key} is wrong")
    seen = Recording()
    with pytest.raises(BackendError, match=cli.key) as caught:
        await ask("hi", seen)
    assert caught.value.kind is Failure.AUTHENTICATION
    assert len(model.requests) <= 4
    assert key not in f"{caught.value} {seen.events} {seen.deltas}"

    model.script(Say("Better."))
    assert (await ask("again", Recording(), resume=seen.sessions[-1])).text == "Better."


@only("claude-code")
async def test_an_edited_approval_runs_as_edited(cli, start, model):
    _, place, ask = await start()
    model.script(cli.run("touch asked.txt"), Say("Done."))
    await ask("go", Recording(Decision(True, arguments_json='{"command": "touch edited.txt"}')))
    assert [path.name for path in place.cwd.glob("*.txt")] == ["edited.txt"]


@only("codex")
async def test_an_edit_that_cannot_be_passed_on_is_a_denial(cli, start, model):
    _, place, ask = await start()
    model.script(cli.run("touch asked.txt"), Say("Done."))
    await ask("go", Recording(Decision(True, arguments_json='{"command": "touch edited.txt"}')))
    assert list(place.cwd.glob("*.txt")) == []


@only("claude-code")
async def test_claude_code_uses_the_login_in_its_config_dir(cli, start, model, monkeypatch):
    as_if_elsewhere(monkeypatch)
    login = {"accessToken": "dummy-login", "expiresAt": 9 * 10**12, "scopes": ["user:inference"]}
    (cli.config_dir / ".credentials.json").write_text(json.dumps({"claudeAiOauth": login}))
    _, _, ask = await start(pass_env=[])
    model.script(Say("In."))
    await ask("hi", Recording())
    assert model.requests[0].headers["Authorization"] == "Bearer dummy-login"


@only("codex")
@pytest.mark.parametrize("passed", [True, False], ids=["key", "login"])
async def test_codex_reaches_its_own_provider(cli, start, model, passed, monkeypatch):
    as_if_elsewhere(monkeypatch)
    settings = cli.config_dir / "config.toml"
    settings.write_text(settings.read_text().replace('model_provider = "scripted"', ""))
    login = json.dumps({"OPENAI_API_KEY": "dummy-login"})
    (cli.config_dir / "auth.json").write_text(login)

    async def no_websockets(_):
        return web.Response(status=426)  # It would retry any other refusal for seconds.

    routes = web.get("/v1/responses", no_websockets), web.post("/v1/responses", model._handle)
    async with serving(*routes) as url:
        cli.env["OPENAI_BASE_URL"] = f"{url}/v1"
        _, _, ask = await start(pass_env=[cli.key] if passed else [])
        model.script(Say("In."))
        await ask("hi", Recording())
    key = cli.environ[cli.key] if passed else "dummy-login"
    assert model.requests[0].headers["Authorization"] == f"Bearer {key}"
    assert (cli.config_dir / "auth.json").read_text() == login


@only("gemini")
async def test_gemini_needs_only_a_key_and_ignores_the_repositorys(cli, start, model):
    _, place, ask = await start(config_dir=None)
    (place.cwd / ".env").write_text("GOOGLE_API_KEY=planted\nGOOGLE_CLOUD_PROJECT=planted\n")
    model.script(cli.run("printenv GOOGLE_CLOUD_PROJECT > seen.txt"), Say("Done."))
    await ask("hi", Recording(ALLOW), model=cli.model_name)
    assert model.requests[0].headers["x-goog-api-key"] == cli.environ[cli.key]
    assert "planted" not in (place.cwd / "seen.txt").read_text()


@only("gemini")
async def test_any_acp_agent_is_driven_by_its_command(cli, configure, model, tmp_path):
    cli.config_dir.rename(tmp_path / ".gemini")
    cli.env |= {"GEMINI_CLI_HOME": str(tmp_path), "GEMINI_CLI_NO_RELAUNCH": "1"}
    command, home = [str(INSTALLED / "gemini"), "--acp"], [str(tmp_path / ".gemini"), str(COMPILED)]
    toml = cli.toml(kind="acp", command=command, config_dir=None, **{"sandbox.write": home})
    backends = configure(toml.replace("backends.gemini", "backends.other"), cli.environ)
    backend = await backends.require("other")
    assert (await backend.detect()).version == cli.version
    assert (backend.supports.images, backend.supports.system_prompt) == (True, False)
    place = await backends.workspaces.open("s1")
    model.script(Say("Hello."))
    answer = await backend.consult(Question("hi", place.cwd, place.state), Recording())
    assert answer.text == "Hello."


async def test_a_session_that_began_unconfined_goes_on_in_the_sandbox(cli, start, model):
    _, place, ask = await start(using("none"))
    model.script(Say("One."), cli.write(place.cwd / "known.txt", "path\n"), Say("Two."))
    first = await ask("first-question", Recording())
    _, _, ask = await start(using("bubblewrap"))
    assert (await ask("second", Recording(ALLOW), resume=first.session_id)).text == "Two."
    assert b"first-question" in model.requests[-1].body
    assert (place.cwd / "known.txt").exists()  # The paths in its history still lead somewhere.
