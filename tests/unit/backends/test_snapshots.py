import os
import random
import shutil

import pytest

from tests.support.clis import git, make_repository
from turnkeep_server.backends import layers
from turnkeep_server.backends.backend import BackendError
from turnkeep_server.base import limits
from turnkeep_server.stored.v1.record_pb2 import Snapshot

TOML = '[workspaces.shop]\ngit = "source"\nsetup = "echo ran >> setup.log"'


class Session:
    """A folder, with the snapshots that a log would hold of it."""

    def __init__(self, workspaces, name):
        self.workspaces, self.name = workspaces, name
        self.snapshot, self.layers, self.stored_bytes = Snapshot(), [], 0

    async def open(self):
        async def stored():
            for layer in self.layers:
                yield layer

        place = await self.workspaces.open("s1", self.name, "", self.snapshot, stored())
        self.work, self.state = place.cwd, place.state
        return self

    async def save(self):
        saved = await self.workspaces.save("s1", self.snapshot, "home/*/chats")
        self.snapshot = saved.snapshot
        self.layers = ([] if saved.snapshot.is_whole else self.layers) + saved.layers
        self.stored_bytes += sum(map(len, saved.layers))
        return saved

    async def move(self):
        await self.workspaces.delete("s1")
        await self.open()


@pytest.fixture
def source(tmp_path):
    history = random.Random(0).randbytes(200_000)
    files = {"a.txt": "a\n", "b.txt": "b\n", "dir/in.txt": "in\n", "big.bin": history}
    make_repository(tmp_path / "source", files | {".gitignore": "*.log\n"})
    return tmp_path / "source"


@pytest.fixture
def begin(configure, source):
    workspaces = configure(TOML, {"PATH": os.environ["PATH"]}).workspaces
    return lambda name="": Session(workspaces, name).open()


def contents(folder):
    def of(path):
        if path.is_symlink():
            return path.readlink()
        return None if path.is_dir() else (path.read_bytes(), os.access(path, os.X_OK))

    paths = (path.relative_to(folder) for path in folder.rglob("*"))
    return {str(path): of(folder / path) for path in paths if path.parts[0] != ".git"}


def remove(path):
    if path.is_dir() and not path.is_symlink():
        shutil.rmtree(path)
    path.unlink(missing_ok=True)


async def test_a_clone_moves_with_its_commits_branches_and_staged_changes(begin, source):
    session = await begin("shop")
    work = session.work
    (work / "a.txt").write_text("changed, and then changed back\n")
    await session.save()
    git(work, "checkout", "a.txt")
    git(work, "checkout", "-b", "mine")
    shutil.rmtree(work / "dir")
    git(work, "commit", "-am", "by the agent")
    git(work, "gc", "--quiet")
    (work / "b.txt").write_text("staged\n")
    git(work, "add", "b.txt")
    (work / "b.txt").write_text("not staged\n")
    make_repository(work / "nested", {"inner.txt": "inner\n"})

    def state():
        commands = (["log", "--all", "--decorate"], ["status", "--short"], ["diff", "--cached"])
        nested = git(work / "nested", "log")
        return [git(work, *each) for each in commands], nested, contents(work)

    expected = state()
    (work / "cache.log").write_text("ignored\n")
    patch = (await session.save()).patch_parts
    assert list(session.snapshot.left_out) == ["cache.log", "setup.log"]
    assert session.stored_bytes < 50_000  # Not the history that the source has.
    git(source, "commit", "--amend", "-m", "the cloned commit is on no branch now")

    await session.move()
    assert state() == expected
    git(work, "fsck", "--full")
    assert (await session.save()).patch_parts == patch

    git(source, "reflog", "expire", "--expire=now", "--all")
    git(source, "gc", "--quiet", "--prune=now")
    with pytest.raises(BackendError, match="any more"):
        await session.move()


@pytest.mark.parametrize("seed", range(4))
async def test_a_plain_folder_moves_whatever_was_done_in_it(begin, seed, monkeypatch):
    monkeypatch.setattr(layers, "LAYER_BYTES", 2 * layers.PIECE_BYTES)
    session, chance = await begin(), random.Random(seed)
    for _ in range(40):
        for _ in range(chance.randrange(4)):
            names = [chance.choice(["a", "b", os.fsdecode(b"\xff\n")]) for _ in range(3)]
            path = session.work
            for name in names[: chance.randrange(1, 4)]:
                if path.is_symlink() or not path.is_dir():
                    remove(path)
                    path.mkdir()
                path /= name
            data = chance.randbytes(chance.choice([0, 10, layers.PIECE_BYTES, 70_000]))
            if path.is_file() and chance.random() < 0.7:
                old = path.read_bytes()
                path.write_bytes(chance.choice([old + data, old[: len(data)], data + old]))
                path.chmod(chance.choice([0o644, 0o755]))
                continue
            remove(path)
            match chance.randrange(6):
                case 0:
                    path.mkdir()
                case 1:
                    path.symlink_to("/nowhere")
                case 2 | 3 | 4:
                    path.write_bytes(data)
        await session.save()
        if chance.random() < 0.3:
            expected = contents(session.work)
            await session.move()
            assert contents(session.work) == expected
            assert (await session.save()).layers == [] or session.snapshot.is_whole


async def test_what_is_stored_and_what_is_restored_grow_only_with_the_work(begin, monkeypatch):
    monkeypatch.setattr(layers, "LAYER_BYTES", 100_000)
    session, chance = await begin(), random.Random(0)
    (chats := session.state / "home/cli/chats").mkdir(parents=True)
    (session.state / "home/cli/login").write_text("not to be stored")
    for turn in range(200):
        with (chats / "transcript").open("ab") as transcript:
            transcript.write(chance.randbytes(10_000))
        (session.work / f"file-{turn}").write_text("small")
        (session.work / "rewritten").write_bytes(chance.randbytes(10_000))
        await session.save()
    assert session.stored_bytes < 3 * 200 * 20_000  # Whole copies would come to 200 MB.
    assert sum(map(len, session.layers)) < 2 * 200 * 10_000
    expected = contents(chats)
    await session.move()
    assert contents(chats) == expected
    assert not (session.state / "home/cli/login").exists()


async def test_a_home_that_is_stored_whole_has_no_login_and_none_of_the_servers_secrets(configure):
    key = "a-key-of-some-length"
    workspaces = configure("", {"PATH": os.environ["PATH"], "AGENT_KEY": key}).workspaces
    place = await workspaces.open("s1")
    (home := place.state / "home/.agent").mkdir(parents=True)
    for file in (home / "auth.json", home / "oauth_creds.json", home / "chat", place.cwd / "file"):
        file.write_text(f"<{key}>")
    saved = await workspaces.save("s1", transcript="home")

    async def stored():
        for layer in saved.layers:
            yield layer

    await workspaces.delete("s1")
    await workspaces.open("s1", snapshot=saved.snapshot, layers=stored())
    assert {each.name: each.read_text() for each in home.iterdir()} == {"chat": f"<{'*' * 20}>"}
    assert (place.cwd / "file").read_text() == f"<{key}>"


async def test_past_the_limit_dependencies_and_the_largest_files_are_left_out(begin, monkeypatch):
    monkeypatch.setattr(limits, "SNAPSHOT_BYTES", 1000)
    session = await begin()
    (session.work / "app/node_modules").mkdir(parents=True)
    for name, size in {"app/main.js": 400, "app/node_modules/x.js": 1, "data.bin": 700}.items():
        (session.work / name).write_bytes(bytes(size))
    await session.save()
    assert list(session.snapshot.left_out) == ["app/node_modules", "data.bin"]
    await session.move()
    assert sorted(contents(session.work)) == ["app", "app/main.js"]


@pytest.mark.parametrize("name", ["", "shop"])
async def test_no_link_is_followed_out_of_the_folder(begin, tmp_path, name):
    (outside := tmp_path / "outside/cli/chats").mkdir(parents=True)
    (outside / "marker").write_bytes(random.Random(1).randbytes(100_000))
    session = await begin(name)
    for path in (session.state / "home", session.work / "dir", session.work / ".git"):
        remove(path)
        path.symlink_to(tmp_path / "outside")
    os.mkfifo(session.work / "pipe")
    assert b"marker" not in b"".join((await session.save()).patch_parts)
    assert session.stored_bytes < 5000

    await session.move()
    remove(session.work / "dir")
    (session.work / "dir").mkdir()
    (session.work / "dir/planted").touch()
    await session.save()
    await session.move()
    assert (session.work / "dir/planted").exists()
    assert sorted(contents(tmp_path / "outside")) == ["cli", "cli/chats", "cli/chats/marker"]


async def test_a_folder_that_another_server_has_gone_on_from_is_not_held(begin):
    session = await begin()
    await session.save()
    logged = session.snapshot
    await session.save()  # Its commit may never land.
    assert session.workspaces.holds("s1", logged)
    assert not session.workspaces.holds("s1", Snapshot(id="elsewhere"))
