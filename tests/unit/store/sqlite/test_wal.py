"""What is left in the files after a release, and how big the WAL gets."""

import asyncio
import random
import re
import sqlite3
import subprocess
from contextlib import closing

import pytest

from tests.unit.store.sqlite.dying import run_and_die
from tests.unit.store.trees import Tree
from turnkeep_server.base.errors import Refusal
from turnkeep_server.store.rows import Receipt
from turnkeep_server.store.sqlite import file, wal, writer
from turnkeep_server.store.transfer import copy_store


def on_disk(path):
    """Another process reads them: closing a file here would drop SQLite's locks on it."""
    return subprocess.run(["cat", path, f"{path}-wal"], capture_output=True).stdout


async def release_half(store):
    """Interleaves many sessions, so that pages are repacked. Gives the numbers of those kept."""
    chance = random.Random(1)
    trees = {
        n: Tree(store, key=f"{chance.random()}<{n}>", labels={"a": f"{chance.random()}<{n}>"})
        for n in range(300)
    }

    def write(n):
        def text():
            return b"<%d>" % n * chance.randrange(1, chance.choice([30, 300]))

        tree = trees[n]
        append = tree.append(text(), text(), summary=text(), blobs={str(chance.random()): text()})
        return tree.commit(append, receipt=Receipt(str(chance.random()), text(), tree.id, "t"))

    await asyncio.gather(*map(write, trees))
    for _ in range(3):
        for _ in range(3):
            await asyncio.gather(*(write(n) for n in trees if chance.random() < 0.7))
        await asyncio.gather(*(trees.pop(n).release() for n in chance.sample(list(trees), 50)))
    await asyncio.gather(*map(write, trees))
    return set(trees)


def numbers_in(data):
    return set(
        map(int, re.findall(rb"<([1-9]\d\d)><\1>", data) + re.findall(rb"\d{9}<(\d+)>", data))
    )


def sqlite(path, script):
    with closing(sqlite3.connect(path)) as db:
        return db.execute(script).fetchall()


async def test_nothing_released_is_left_in_the_files_of_a_small_store(opened, sqlite_url, path):
    kept = await release_half(await opened(sqlite_url))
    assert numbers_in(on_disk(path)) == kept
    assert sqlite(path, "PRAGMA integrity_check") == [("ok",)]


async def test_a_rebuild_that_a_reader_interrupts_goes_on(opened, sqlite_url, path, monkeypatch):
    empty, statements = wal.Wal.empty, []

    def blocked_after_the_merge(self):
        self._db.set_trace_callback(statements.append)
        has_merged = any("optimize" in each for each in statements)
        statements.clear()
        return not has_merged and empty(self)

    monkeypatch.setattr(wal.Wal, "empty", blocked_after_the_merge)
    store = await opened(sqlite_url)
    await (await Tree(store).add(b"x" * 200_000)).release()
    assert sqlite(path, "PRAGMA freelist_count") == [(0,)]


async def test_a_large_store_keeps_only_scraps_and_vacuum_removes_those(opened, sqlite_url, path):
    store = await opened(sqlite_url)
    await Tree(store).add(bytes(wal.REBUILD_BYTES))
    kept = await release_half(store)
    data = on_disk(path)
    for number in numbers_in(data) - kept:
        assert data.count(b"<%d>" % number) * 5 < 2 * file.PAGE_BYTES
    assert len(numbers_in(data) - kept) < 15  # Of 150.
    await store.close()
    sqlite(path, "VACUUM")
    assert numbers_in(on_disk(path)) == kept


@pytest.mark.parametrize("mode", ["INCREMENTAL", "FULL"])
async def test_releases_leave_a_file_with_auto_vacuum_sound(opened, sqlite_url, path, mode):
    await (await opened(sqlite_url)).close()
    with closing(sqlite3.connect(path)) as db:
        db.executescript(f"PRAGMA auto_vacuum = {mode}; VACUUM")
    store = await opened(sqlite_url)
    trees = [await Tree(store).add(b"x" * 200_000) for _ in range(60)]
    await asyncio.gather(*(tree.release() for tree in trees[:50]))
    assert [await tree.records() for tree in trees[50:]] == [[b"x" * 200_000]] * 10
    await store.close()
    assert sqlite(path, "PRAGMA integrity_check") == [("ok",)]


async def test_values_larger_than_one_piece_are_erased_whole(opened, sqlite_url, path, monkeypatch):
    monkeypatch.setattr(writer, "WAL_BYTES", 50_000)
    monkeypatch.setattr(wal, "REBUILD_BYTES", 0)
    store = await opened(sqlite_url)
    tree = await Tree(store).add(b"zq-own" * 30_000, b"1", blobs={"b": b"zq-own" * 30_000})
    for n in range(30):
        await tree.commit(receipt=Receipt(str(n), b"digest", tree.id, "t"))
    other = await Tree(store).add(b"kept" * 30_000)
    await tree.release()
    assert b"zq-own" not in on_disk(path)
    assert await other.records() == [b"kept" * 30_000]
    assert sqlite(path, "SELECT DISTINCT root, digest FROM receipts") == [(0, b"")]
    assert sqlite(path, "PRAGMA integrity_check") == [("ok",)]


async def test_a_tree_whose_records_are_garbage_can_be_found_and_released(opened, sqlite_url):
    store = await opened(sqlite_url)
    tree = await Tree(store).add(b"\xff not a record")
    await store.release(tree.id, (await store.head(tree.id)).version, {})
    assert await store.head(tree.id) is None


async def test_a_release_waits_for_an_outside_reader_while_commits_go_on(opened, sqlite_url, path):
    store = await opened(sqlite_url)
    tree = await Tree(store).add(b"zq-own")
    with closing(sqlite3.connect(path)) as reader:
        reader.executescript("BEGIN; SELECT * FROM trees")
        release = asyncio.create_task(tree.release())
        for _ in range(3):
            await Tree(store).commit()
        assert not release.done()
    await release
    assert b"zq-own" not in on_disk(path)


async def test_a_release_says_so_if_the_reader_stays(opened, sqlite_url, path, monkeypatch):
    monkeypatch.setattr(writer, "ERASE_SECONDS", 0)
    store = await opened(sqlite_url)
    tree = await Tree(store).add(b"zq-own")
    with closing(sqlite3.connect(path)) as reader:
        reader.executescript("BEGIN; SELECT * FROM trees")
        with pytest.raises(Refusal, match="not yet erased: another program is reading"):
            await tree.release()
    while b"zq-own" in on_disk(path):  # noqa: ASYNC110
        await asyncio.sleep(0.02)


def crash_in_a_release(sqlite_url, step):
    run_and_die(
        "from tests.unit.store.trees import Tree; "
        "from turnkeep_server.store.opening import open_store; "
        "from turnkeep_server.store.rows import Receipt; "
        f"store = await open_store('{sqlite_url}', lease_seconds=9); tree = Tree(store); "
        "await tree.commit(tree.append(b'zq-own'), receipt=Receipt('r', b'd', tree.id, 't')); "
        "await Tree(store).commit(); "
        f"store._writer.{step} = lambda *_: os._exit(0); await tree.release()"
    )


@pytest.mark.parametrize("step", ["_erase_leftovers", "_wal.empty"])
async def test_text_whose_erasing_a_crash_cut_short_goes_at_the_next_start(
    opened, sqlite_url, path, step
):
    crash_in_a_release(sqlite_url, step)
    assert b"zq-own" in on_disk(path)
    store = await opened(sqlite_url)
    assert await store.receipt("ann", "r") == Receipt("r", b"", "", "", released=True)
    await Tree(store).commit()
    await Tree(store).commit()
    assert b"zq-own" not in on_disk(path)


async def test_what_a_crash_left_of_a_release_is_not_copied(sqlite_url, postgres_url):
    crash_in_a_release(sqlite_url, "_erase_leftovers")
    report = await copy_store(sqlite_url, postgres_url)
    assert (report.sessions, report.records) == (1, 1)


async def test_the_wal_levels_off_under_constant_reading(opened, sqlite_url, path):
    store = await opened(sqlite_url)
    trees = [await Tree(store).add(*[b"x"] * 300) for _ in range(8)]

    async def read(tree):
        while True:
            await store.records(tree.id, 0, 300, 1 << 20)

    readers = [asyncio.create_task(read(tree)) for tree in trees]
    largest = 0
    for _ in range(100):
        await asyncio.gather(*(tree.add(bytes(80_000)) for tree in trees))
        largest = max(largest, path.with_suffix(".db-wal").stat().st_size)
    for reader in readers:
        reader.cancel()
    assert largest < 2 * file.WAL_BYTES
