"""Opening the SQLite file, and what its disk can do to it."""

import asyncio
import os
import resource
import sqlite3
import tracemalloc
import uuid
from contextlib import closing

import pytest

from tests.unit.store.sqlite.dying import run_and_die
from tests.unit.store.trees import Tree
from turnkeep import v1
from turnkeep_server.base.errors import Refusal, SetupError
from turnkeep_server.store.rows import Receipt
from turnkeep_server.store.sqlite import file


def contents(path):
    return [one.read_bytes() for one in (path, path.with_suffix(".db-wal")) if one.exists()]


async def test_a_relative_path_makes_files_that_only_the_user_can_read(
    opened, tmp_path, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    await Tree(await opened("sqlite:///my #1 é%20.db")).commit()
    modes = {name: os.stat(name).st_mode & 0o777 for name in os.listdir()}
    assert modes == {
        f"my #1 é%20.db{end}": 0o600 for end in ("", "-wal", "-shm", ".lock", ".reserve")
    }


@pytest.mark.parametrize(
    ("bad", "message"),
    [
        ("store.db", "must look like"),
        ("mysql://user:secret@host/db", "must look like"),
        ("sqlite://store.db", "sqlite:///relative"),
        ("sqlite:///:memory:", "file on disk"),
        ("sqlite:///{}/absent/store.db", "no folder"),
        ("sqlite:///{}", "not a file"),
    ],
)
async def test_a_bad_url_is_explained(opened, tmp_path, bad, message):
    with pytest.raises(SetupError, match=message) as raised:
        await opened(bad.format(tmp_path))
    assert "secret" not in str(raised.value)


async def test_a_second_server_is_refused_by_any_name_while_readers_are_not(
    opened, sqlite_url, path
):
    await Tree(await opened(sqlite_url)).commit()
    link = path.with_name("link.db")
    link.symlink_to(path)
    with pytest.raises(SetupError, match="in use by another turnkeep"):
        await opened(f"sqlite:///{link}")
    run_and_die(f"assert sqlite3.connect('{path}').execute('SELECT * FROM trees').fetchall()")


@pytest.mark.parametrize("text", [b"x", b"my notes\n" * 500])
async def test_a_file_that_is_not_a_database_is_left_alone(opened, sqlite_url, path, text):
    path.write_bytes(text)
    with pytest.raises(SetupError, match="not a turnkeep store"):
        await opened(sqlite_url)
    assert contents(path) == [text]


@pytest.mark.parametrize("ours", [False, True])
@pytest.mark.parametrize("end", ["db.close()", "pass"])
async def test_a_foreign_or_newer_database_is_left_alone(opened, sqlite_url, path, ours, end):
    if ours:
        await (await opened(sqlite_url)).close()
    script = "PRAGMA journal_mode = WAL; CREATE TABLE other (x); PRAGMA user_version = 99"
    run_and_die(f"db = sqlite3.connect('{path}'); db.executescript('{script}'); {end}")
    before = contents(path)
    with pytest.raises(SetupError, match="newer turnkeep" if ours else "another program's"):
        await opened(sqlite_url)
    assert contents(path) == before


async def test_a_file_that_another_program_has_locked_is_left_alone(
    opened, sqlite_url, path, monkeypatch
):
    monkeypatch.setattr(file, "BUSY_MILLISECONDS", 10)
    await (await opened(sqlite_url)).close()
    before = path.read_bytes()
    with closing(sqlite3.connect(path)) as other:
        other.execute("BEGIN IMMEDIATE")
        with pytest.raises(SetupError, match="locked by another program"):
            await opened(sqlite_url)
    assert path.read_bytes() == before
    await opened(sqlite_url)


async def test_a_file_that_cannot_be_written_is_refused(opened, sqlite_url, path, monkeypatch):
    await (await opened(sqlite_url)).close()
    path.chmod(0o400)
    if os.geteuid() == 0:  # Root may write to anything.
        monkeypatch.setattr(os, "access", lambda name, _: os.stat(name).st_mode & 0o200)
    with pytest.raises(SetupError, match="cannot write"):
        await opened(sqlite_url)


async def test_a_migration_runs_whole_or_not_at_all(opened, sqlite_url, monkeypatch):
    store = await opened(sqlite_url)
    tree = await Tree(store).commit()
    await store.close()
    scripts = [*file.migration_scripts(file.__package__), "CREATE TABLE added (x); nonsense;"]
    monkeypatch.setattr(file, "migration_scripts", lambda _: scripts)
    with pytest.raises(SetupError, match="syntax error"):
        await opened(sqlite_url)
    scripts[-1] = "CREATE TABLE added (x);"
    assert await (await opened(sqlite_url)).head(tree.id)


async def test_after_a_kill_commits_are_there_and_leases_are_void(opened, sqlite_url):
    run_and_die(
        "from tests.unit.store.trees import Tree; "
        "from turnkeep_server.store.opening import open_store; "
        f"store = await open_store('{sqlite_url}', lease_seconds=999); "
        "await Tree(store).commit(); await Tree(store).commit(holder=store.replica, generation=1)"
    )
    store = await opened(sqlite_url)
    [head] = await store.claim(9)
    assert (head.crashes, head.generation, head.holder) == (1, 2, store.replica)
    assert await store.records(head.root_id, 0, 9, 99) == [b"config"]


async def test_a_claim_that_is_cancelled_strands_no_tree(opened, sqlite_url):
    store = await opened(sqlite_url)
    tree = await Tree(store).commit(wake_time=1)
    claim = asyncio.create_task(store.claim(1))
    await asyncio.sleep(0)
    claim.cancel()
    await Tree(store).commit()
    await Tree(store).commit()
    assert [head.root_id for head in await store.claim(1)] == [tree.id]


async def test_a_full_disk_refuses_what_does_not_fit_until_there_is_room(opened, sqlite_url):
    store = await opened(sqlite_url)
    tree = await Tree(store).add(b"1")

    async def pragma(text):
        return await store._writer.submit(lambda db: db.execute(f"PRAGMA {text}").fetchall())

    await pragma("max_page_count = 200")
    big = tree.next(tree.append(b"x" * 1_000_000))
    refusal, small = await asyncio.gather(
        store.commit(big), Tree(store).add(b"small"), return_exceptions=True
    )
    assert refusal.reason == v1.ERROR_REASON_STORE_FULL
    assert (await tree.records(), await small.records()) == ([b"1"], [b"small"])
    await pragma("max_page_count = 1000000")
    await store.commit(big)
    assert await pragma("integrity_check") == [("ok",)]


async def test_a_failing_disk_makes_the_store_unavailable_for_a_while(opened, sqlite_url):
    store = await opened(sqlite_url)
    tree = await Tree(store).add(b"1")
    commit = tree.next(tree.append(b"x" * 20_000_000))
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (10_000_000, limits[1]))
    try:
        with pytest.raises(Refusal) as raised:
            await store.commit(commit)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert raised.value.reason == v1.ERROR_REASON_STORE_UNAVAILABLE
    await store.commit(commit)
    assert len(await tree.records()) == 2


async def test_a_hundred_turns_take_under_400_kib(opened, sqlite_url, path):
    store = await opened(sqlite_url)
    tree = Tree(store)
    small, large = b"s" * 80, b"l" * 1100
    for _ in range(100):
        receipt = Receipt(str(uuid.uuid4()), bytes(32), tree.id, str(uuid.uuid4()))
        await tree.commit(tree.append(small, large, small, small), receipt=receipt)
        await tree.add(large, small, small)
    await store.close()
    assert sum(map(len, contents(path))) < 400 * 1024


async def test_a_range_of_a_blob_is_read_without_the_rest(opened, sqlite_url):
    store = await opened(sqlite_url)
    tree = await Tree(store).add(b"1", blobs={"b": bytes(8 << 20)})
    tracemalloc.start()
    try:
        assert await store.blob(tree.id, "b", 4 << 20, 10) == bytes(10)
        assert tracemalloc.get_traced_memory()[1] < 1 << 20
    finally:
        tracemalloc.stop()
