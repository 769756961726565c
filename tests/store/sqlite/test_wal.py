"""What is left in the files after a release, and how big the WAL gets."""

import asyncio
import random
import re
import sqlite3
import subprocess
from contextlib import closing

import pytest

from tests.store.sqlite.test_file import run_and_die
from tests.store.trees import Tree
from turnkeep_server.core.errors import Refusal
from turnkeep_server.store.rows import Receipt
from turnkeep_server.store.sqlite import file, wal, writer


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

    for _ in range(3):
        for _ in range(6):
            await asyncio.gather(*(write(n) for n in trees if chance.random() < 0.7))
        await asyncio.gather(*(trees.pop(n).release() for n in chance.sample(list(trees), 50)))
    await asyncio.gather(*map(write, trees))
    return set(trees)


def numbers_in(data):
    return set(
        map(int, re.findall(rb"<([1-9]\d\d)><\1>", data) + re.findall(rb"\d{9}<(\d+)>", data))
    )


async def test_released_text_keys_and_labels_are_in_neither_file(opened, sqlite_url, path):
    kept = await release_half(await opened(sqlite_url))
    assert numbers_in(on_disk(path)) == kept
    with closing(sqlite3.connect(path)) as db:
        assert db.execute("PRAGMA integrity_check").fetchall() == [("ok",)]


@pytest.mark.parametrize("first_byte", [0, 1, 3])
def test_a_page_that_is_not_part_of_a_b_tree_is_never_zeroed(first_byte):
    rest = b"\0\0\0\1\2\0" + b"x" * 1017
    assert wal.stray_bytes(b"\x0d" + rest, 1000) == range(10, 512)
    assert wal.stray_bytes(bytes([first_byte]) + rest, 1000) is None
    assert wal.stray_bytes(b"\x02" + rest, 2 << 24) is None


async def test_a_release_waits_for_an_outside_reader_while_commits_go_on(opened, sqlite_url, path):
    store = await opened(sqlite_url)
    tree = await Tree(store).add(b"secret")
    with closing(sqlite3.connect(path)) as reader:
        reader.executescript("BEGIN; SELECT * FROM trees")
        release = asyncio.create_task(tree.release())
        for _ in range(3):
            await Tree(store).commit()
        assert not release.done()
    await release
    assert b"secret" not in on_disk(path)


async def test_a_release_says_so_if_the_reader_stays(opened, sqlite_url, path, monkeypatch):
    monkeypatch.setattr(writer, "ERASE_SECONDS", 0)
    store = await opened(sqlite_url)
    tree = await Tree(store).add(b"secret")
    with closing(sqlite3.connect(path)) as reader:
        reader.executescript("BEGIN; SELECT * FROM trees")
        with pytest.raises(Refusal, match="not yet erased: another program is reading"):
            await tree.release()
    while b"secret" in on_disk(path):  # noqa: ASYNC110
        await asyncio.sleep(0.02)


async def test_text_whose_erasing_a_crash_cut_short_goes_at_the_next_start(
    opened, sqlite_url, path
):
    run_and_die(
        "from tests.store.trees import Tree; from turnkeep_server.store.opening import open_store; "
        f"store = await open_store('{sqlite_url}', lease_seconds=9); "
        "tree = await Tree(store).add(b'secret'); "
        "store._writer._wal.empty = lambda: os._exit(0); await tree.release()"
    )
    assert b"secret" in on_disk(path)
    store = await opened(sqlite_url)
    await Tree(store).commit()
    await Tree(store).commit()
    assert b"secret" not in on_disk(path)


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
