"""The fake CLI runs its question as Python."""

import asyncio
import os
import signal

import pytest

from tests.support.clis import CliModel, Codex, git, make_repository
from tests.support.fake_backend import ENVIRON, section
from tests.support.manuals import examples
from tests.support.scripted import Say

WORKSPACE = '[workspaces.shop]\ngit = "./shop"\n'
ON_SHOP = ("--backend", "fake", "--workspace", "shop")
EDIT = 'open("new.txt", "w").write("new"); '
ASK = """
request = {"subtype": "can_use_tool", "tool_name": "Bash", "input": {"command": "ls"}}
send(type="control_request", request_id="r", request=request)
say(json.loads(sys.stdin.readline())["response"]["response"]["behavior"])
"""


@pytest.fixture
def shop(turnkeep):
    make_repository(turnkeep.folder / "shop", {"old.txt": "old\n"})
    (turnkeep.folder / "turnkeep.toml").write_text(WORKSPACE + section())
    # Loading this default model would fail.
    turnkeep.environ |= ENVIRON | {"TURNKEEP_MODEL": "local:./no-such-folder"}
    return turnkeep.folder / "shop"


async def test_the_manuals_commands_bring_a_real_clis_change_home(turnkeep, shop, tmp_path):
    async with CliModel() as model:
        cli = Codex(model, tmp_path)
        model.script(cli.run("echo fixed > old.txt"), Say("Fixed."))
        (turnkeep.folder / "turnkeep.toml").write_text(WORKSPACE + cli.toml(auto_approve=["*"]))
        turnkeep.environ = cli.environ | {k: turnkeep.environ[k] for k in ("HOME", "TMPDIR")}
        ended = await turnkeep.shell(*examples("reference/command-line.md", "With an agent CLI"))
    assert (ended.out, (shop / "old.txt").read_text()) == ("Fixed.\n", "fixed\n")
    assert [line for line in ended.err.splitlines() if line.startswith("-> ") and "echo" in line]
    assert not [*turnkeep.folder.glob("turnkeep-data"), *turnkeep.folder.glob("tmp/*")]


@pytest.mark.parametrize("twice", [False, True])
async def test_an_interrupted_turn_still_saves_its_patch(turnkeep, shop, twice):
    task = EDIT + 'say("working"); hang()'
    ours, theirs = os.openpty()
    flags = (*ON_SHOP, "--ref", "main", "--save-patch", "p")
    process = await turnkeep.start("run", task, *flags, stdout=theirs)
    with os.fdopen(ours, "rb", buffering=0) as terminal, os.fdopen(theirs, "rb"):
        assert await asyncio.to_thread(terminal.read, 7) == b"working"
        process.send_signal(signal.SIGINT)
        if twice:
            process.send_signal(signal.SIGTERM)
        assert (await turnkeep.end(process)).status in ((130, 143) if twice else (130,))
    (patch,) = [*turnkeep.folder.glob("p"), *turnkeep.folder.glob("*.patch")]
    assert twice or patch.name == "p"
    git(shop, "apply", patch)
    assert (shop / "new.txt").read_text() == "new"


async def test_a_clis_permission_prompt_is_asked_at_the_terminal(turnkeep, shop):
    ours, theirs = os.openpty()
    process = await turnkeep.start("run", EDIT + ASK, *ON_SHOP, stdin=theirs)
    os.close(theirs)
    with os.fdopen(ours, "r+b", buffering=0) as terminal:
        shown = b""
        while b"[y/N" not in shown:
            shown += await asyncio.to_thread(terminal.read, 1024)
        terminal.write(b"y\n")
        ended = await turnkeep.end(process)
    assert (b"Allow Bash" in shown, ended.out) == (True, "allow\n")


async def test_a_patch_that_nobody_asked_for_is_kept_too(turnkeep, shop):
    ended = await turnkeep("run", EDIT + 'say("done")', *ON_SHOP)
    (patch,) = turnkeep.folder.glob("turnkeep-*")
    assert f" to {patch}]" in ended.err
    git(shop, "apply", patch)
    assert (shop / "new.txt").read_text() == "new"


async def test_files_made_with_no_workspace_are_kept(turnkeep, shop):
    ended = await turnkeep("run", EDIT + 'say("done")', "--backend", "fake")
    (kept,) = turnkeep.folder.glob("turnkeep-*")
    assert ((kept / "new.txt").read_text(), f" to {kept}]" in ended.err) == ("new", True)


async def test_a_patch_with_nowhere_to_go_is_refused_before_the_turn(turnkeep, shop):
    ended = await turnkeep("run", EDIT, *ON_SHOP, "--save-patch", "gone/p")
    ended.assert_refused("cannot write gone/p")


async def test_a_backend_that_is_not_enabled_is_refused_with_the_cure(turnkeep):
    del turnkeep.environ["TURNKEEP_MODEL"]
    turnkeep.environ["HF_HUB_OFFLINE"] = "1"
    (await turnkeep("run", "hi", "--backend", "codex")).assert_refused("[backends.codex]")


async def test_backends_are_listed_with_their_versions(serve, operate):
    server = await serve(section(), environ=ENVIRON)
    rows = [line.split()[:4] for line in (await operate(server, "backends")).out.splitlines()]
    assert ["fake", "claude-code", "ready", "9.9.9"] in rows
    assert ["codex", "codex", "disabled", "-"] in rows
