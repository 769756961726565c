import asyncio
import os
import shutil

import pytest
from aiohttp import web

from tests.support.clis import git, make_repository
from turnkeep import v1
from turnkeep_server.backends.backend import BackendError
from turnkeep_server.base import limits
from turnkeep_server.base.errors import Refusal, SetupError
from turnkeep_server.base.processes import guarded

ENVIRON = {"PATH": os.environ["PATH"]}
POEM = "".join(f"line {number}\n" for number in range(50))


@pytest.fixture
def source(tmp_path):
    files = {"keep.txt": "keep\n", "gone.txt": "gone\n", "poem.txt": POEM, "dir/in.txt": "in\n"}
    make_repository(tmp_path / "source", files | {".gitignore": "*.log\n", "old.bin": b"\0\1"})
    return tmp_path / "source"


@pytest.fixture
def workspaces(configure, source):
    toml = '[workspaces.shop]\ngit = "source"\n[workspaces.shared]\npath = "source"'
    return configure(toml, ENVIRON).workspaces


def contents(folder):
    paths = [path for path in folder.rglob("*") if ".git" not in path.parts and not path.is_dir()]
    return {str(p.relative_to(folder)): (p.read_bytes(), os.access(p, os.X_OK)) for p in paths}


async def test_the_patch_recreates_every_kind_of_change(workspaces, source):
    work = (await workspaces.open("s1", "shop")).cwd
    assert (await workspaces.differences("s1")).patch == b""
    (work / "gone.txt").unlink()
    (work / "poem.txt").rename(work / "-renamed é.txt")
    (work / "forced.log").write_text("forced\n")
    git(work, "add", "--all")
    git(work, "add", "--force", "forced.log")
    git(work, "commit", "-m", "by the CLI")
    (work / "old.bin").write_bytes(bytes(range(256)))
    (work / "latin.txt").write_bytes(b"caf\xe9\r\n")
    (work / "keep.txt").chmod(0o755)
    shutil.rmtree(work / "dir")
    (work / "dir").symlink_to("keep.txt")
    make_repository(work / "nested", {"inner.txt": "inner\n"})
    expected = contents(work)
    (work / "ignored.log").write_text("ignored\n")

    changes = await workspaces.differences("s1")
    assert changes == await workspaces.differences("s1")
    assert {
        (
            each.path,
            each.old_path,
            v1.ChangeKind.Name(each.kind)[12],
            each.lines_added,
            each.lines_removed,
        )
        for each in (await workspaces.save("s1")).changes.files
    } == {
        ("-renamed é.txt", "poem.txt", "R", 0, 0),
        ("dir", "", "A", 1, 0),
        ("dir/in.txt", "", "D", 0, 1),
        ("forced.log", "", "A", 1, 0),
        ("gone.txt", "", "D", 0, 1),
        ("keep.txt", "", "M", 0, 0),
        ("latin.txt", "", "A", 1, 0),
        ("nested/inner.txt", "", "A", 1, 0),
        ("old.bin", "", "M", 0, 0),
    }
    assert changes.base_commit == git(source, "rev-parse", "HEAD")
    assert b"rename from poem.txt" in changes.patch
    git(source, "apply", stdin=changes.patch)
    assert contents(source) == expected


async def test_nothing_written_into_the_clone_is_run(workspaces, source, tmp_path):
    commit = git(source, "rev-parse", "HEAD")
    git(source, "update-index", "--add", "--cacheinfo", f"160000,{commit},module")
    git(source, "commit", "-m", "a submodule")
    work = (await workspaces.open("s1", "shop")).cwd
    make_repository(work / "module", {"m.txt": "m\n"})
    trap = tmp_path / "trap"
    trap.write_text(f"#!/bin/sh\ntouch {tmp_path}/sprung\n")
    trap.chmod(0o755)
    for repository in (work, work / "module"):
        for key in ("core.fsmonitor", "filter.x.clean", "diff.x.textconv", "diff.external"):
            git(repository, "config", key, str(trap))
        (repository / ".git/hooks").mkdir(exist_ok=True)
        shutil.copy(trap, repository / ".git/hooks/post-index-change")
        (repository / ".gitattributes").write_text("* filter=x diff=x text eol=crlf\n")
    (work / "module/m.txt").write_text("n\n")
    (work / "keep.txt").write_bytes(b"changed\r\n")

    assert b"+changed\r\n" in (await workspaces.differences("s1")).patch
    assert not (tmp_path / "sprung").exists()
    shutil.rmtree(work / ".git")
    assert b"+changed\r\n" in (await workspaces.differences("s1")).patch


async def test_a_patch_takes_one_sandbox_whatever_the_files_are_called(
    workspaces, source, monkeypatch
):
    work = (await workspaces.open("s1", "shop")).cwd
    await workspaces.differences("s1")  # The first sandbox is a probe.
    make_repository(work / "nested", {"inner.txt": "inner\n"})
    (work / "nested").rename(work / "it's $(a)\n\udcff")
    (work / "gone.txt").unlink()
    (work / "ignored.log").touch()
    started, start = [], guarded.start_guardian
    monkeypatch.setattr(guarded, "start_guardian", lambda *a: started.append(a) or start(*a))
    changes = await workspaces.differences("s1")
    assert sorted(changes.paths) == ["gone.txt", "it's $(a)\n\udcff/inner.txt"]
    assert len(started) == 1


async def test_a_pipe_where_git_reads_does_not_hold_a_turn_for_ever(workspaces, monkeypatch):
    work = (await workspaces.open("s1", "shop")).cwd
    (work / "ignored.log").touch()
    (work / ".git/index").unlink()
    os.mkfifo(work / ".git/index")
    assert (await workspaces.differences("s1")).patch == b""
    os.mkfifo(work / "dir/.gitignore")
    with monkeypatch.context() as patch, pytest.raises(BackendError, match="git took over"):
        patch.setattr("turnkeep_server.backends.workspaces.PATCH_SECONDS", 0.3)
        await workspaces.differences("s1")
    (work / "dir/.gitignore").unlink()
    assert (await workspaces.differences("s1")).patch == b""


@pytest.mark.parametrize("content", [b"key = hunter2-key\n", b"\0hunter2-key"])
async def test_a_patch_with_a_secret_is_flagged_and_left_as_it_is(
    configure, source, content, monkeypatch
):
    environ = ENVIRON | {"SHOP_KEY": "hunter2-key"}
    workspaces = configure('[workspaces.shop]\ngit = "source"', environ).workspaces
    work = (await workspaces.open("s1", "shop")).cwd
    (work / "a").write_text("harmless\n")
    changes = (await workspaces.save("s1")).changes
    assert (changes.holds_secret, changes.files_truncated) == (False, False)
    (work / "b").write_bytes(content)
    monkeypatch.setattr(limits, "CHANGED_FILES", 1)
    saved = await workspaces.save("s1")
    assert saved.changes.holds_secret
    assert ([each.path for each in saved.changes.files], saved.changes.files_truncated) == (
        ["a"],
        True,
    )
    git(source, "apply", stdin=b"".join(saved.patch_parts))
    assert (source / "b").read_bytes() == content


async def test_setup_runs_after_each_clone_and_its_failure_is_explained(configure, source):
    toml = """
        [workspaces]
        shop = { git = "source", setup = "seq 300000; echo ran >> setup.log" }
        listed = { git = "source", setup = ["touch", "a b; c"] }
        broken = { git = "source", setup = "echo no such package; exit 3" }
    """
    workspaces = configure(toml, ENVIRON).workspaces
    for _ in range(2):
        assert ((await workspaces.open("s1", "shop")).cwd / "setup.log").read_text() == "ran\n"
    assert ((await workspaces.open("s2", "listed")).cwd / "a b; c").exists()
    with pytest.raises(BackendError, match="its setup failed with status 3: no such package"):
        await workspaces.open("s3", "broken")
    assert not workspaces.holds("s3")


async def test_a_clone_is_at_its_ref_and_is_kept_between_turns(workspaces, source):
    first = git(source, "rev-parse", "HEAD")
    git(source, "tag", "-a", "v1", "-m", "v1")
    git(source, "branch", "old/branch")
    git(source, "commit", "--allow-empty", "-m", "later")
    for number, ref in enumerate(["v1", "old/branch", first[:9]]):
        work = (await workspaces.open(f"s{number}", "shop", ref)).cwd
        assert git(work, "rev-parse", "HEAD") == first
        assert git(work, "status", "--short") == ""
    (work / "mine.txt").touch()
    assert ((await workspaces.open("s2", "shop", first[:9])).cwd / "mine.txt").exists()


@pytest.mark.parametrize("ref", ["nope", "--upload-pack=false", "main:x", "*", "main~1", "a\0"])
async def test_an_unknown_ref_is_refused(workspaces, ref):
    with pytest.raises(Refusal, match="no branch, tag or commit"):
        await workspaces.check("shop", ref)


async def test_a_failed_clone_leaves_the_session_usable(workspaces):
    with pytest.raises(Refusal, match="has no commit"):
        await workspaces.open("s1", "shop", "0123456789")
    assert not workspaces.holds("s1")
    assert ((await workspaces.open("s1", "shop")).cwd / "keep.txt").exists()


async def test_shared_and_empty_folders(workspaces, source):
    with pytest.raises(Refusal, match="no workspace 'nope'"):
        await workspaces.check("nope")
    with pytest.raises(Refusal, match="only a git workspace"):
        await workspaces.check("shared", "main")
    shared, empty = await workspaces.open("s1", "shared"), await workspaces.open("../s2")
    assert (shared.cwd, list(empty.cwd.iterdir())) == (source, [])
    assert await workspaces.differences("s1") is None
    (empty.cwd / "link").symlink_to(source)
    for session in ("s1", "../s2", "never-opened"):
        await workspaces.delete(session)
    assert list(shared.state.parents[1].iterdir()) == []
    assert (source / "keep.txt").exists()


async def test_servers_that_share_a_data_dir_can_delete_a_folder_together(configure):
    servers = [configure("", ENVIRON).workspaces for _ in range(4)]
    work = (await servers[0].open("s1")).cwd
    for number in range(200):
        (work / str(number)).mkdir()
        (work / str(number) / "file").touch()
    await asyncio.gather(*(each.delete("s1") for each in servers))
    assert not work.parent.exists()


async def test_a_password_reaches_the_remote_and_nothing_else(configure, source, tmp_path):
    @web.middleware
    async def guard(request, handler):
        if request.headers.get("Authorization") != "Basic bWU6aHVudGVyMg==":
            return web.Response(status=401, headers={"WWW-Authenticate": 'Basic realm="git"'})
        return await handler(request)

    git(source, "update-server-info")
    app = web.Application(middlewares=[guard])
    app.router.add_static("/shop.git", source / ".git")
    runner = web.AppRunner(app)
    await runner.setup()
    await web.TCPSite(runner, "127.0.0.1", 0).start()
    url = f"http://me:hunter2@127.0.0.1:{runner.addresses[0][1]}/shop.git"
    workspaces = configure('[workspaces.shop]\ngit_env = "URL"', ENVIRON | {"URL": url}).workspaces
    try:
        assert ((await workspaces.open("s1", "shop")).cwd / "keep.txt").exists()
        files = [path for path in (tmp_path / "data").rglob("*") if path.is_file()]
        assert [path for path in files if b"hunter2" in path.read_bytes()] == []
        (source / ".git/info/refs").unlink()
        with pytest.raises(BackendError, match="not found") as caught:
            await workspaces.check("shop")
        assert "hunter2" not in str(caught.value)
    finally:
        await runner.cleanup()


@pytest.mark.parametrize(
    "keys", ["", 'git = "a"\npath = "b"', 'git_env = "UNSET"', 'path = "b"\nsetup = "x"']
)
async def test_a_bad_section_stops_the_server(configure, keys):
    with pytest.raises(SetupError, match=r"workspaces\.shop"):
        configure(f"[workspaces.shop]\n{keys}", ENVIRON)
