"""Commits, reads and releases, on both stores."""

import asyncio
import random
import time
from dataclasses import replace

import pytest

from tests.unit.store.trees import EVERYTHING, Tree, listed
from turnkeep_server.base.errors import Refusal
from turnkeep_server.core.rules.workers import QueuedCall
from turnkeep_server.store.rows import Receipt
from turnkeep_server.store.store import Conflict


async def test_a_commit_is_read_back_after_reopening(store, url, opened):
    tree = Tree(store, key="clé 'x'", labels={"a": "\0é"})
    receipt = Receipt("r", b"\0\xff" * 100, tree.id, "turn")
    first = tree.append(b"\0one", b"", b"\xff", blobs={"b": b"\0blob"})
    await tree.commit(first, receipt=receipt, generation=3, crashes=2)
    await store.close()
    store = await opened(url)
    assert await store.head(tree.id) == replace(tree.head, sequences={tree.id: 3})
    assert await store.records(tree.id, 0, 10, 100) == [b"\0one", b"", b"\xff"]
    assert await store.blob(tree.id, "b") == b"\0blob"
    assert await store.session_for_key("ann", "clé 'x'") == tree.id
    assert await store.receipt("ann", "r") == receipt
    assert await listed(store, labels={"a": "\0é"}) == [tree.id]


async def test_what_is_unknown_or_another_owners_is_not_found(store):
    tree = Tree(store, key="k")
    await tree.commit(receipt=Receipt("r", b"d", tree.id, "t"))
    assert await store.head("other") is None
    assert await store.records("other", 0, 10, 100) == []
    assert await store.blob(tree.id, "other") is None
    assert await store.session_for_key("bob", "k") is None
    assert await store.session_for_key("ann", "") is None
    assert await store.receipt("bob", "r") is None


async def test_any_session_leads_to_its_trees_head(store):
    tree = Tree(store)
    await tree.commit(tree.append(b"1", b"2"), tree.append(b"3", session="z"))
    await tree.commit(tree.append(b"4", session="z"), tree.append(b"5", session="a"))
    await tree.commit()
    head = await store.head("a")
    assert (head.root_id, head.version) == (tree.id, 3)
    assert list(head.sequences.items()) == [(tree.id, 2), ("z", 2), ("a", 1)]
    assert await store.records("z", 0, 10, 100) == [b"3", b"4"]


@pytest.mark.parametrize("version", [1, 2, 4])
async def test_a_commit_at_the_wrong_version_writes_nothing(store, version):
    tree = await (await Tree(store).add(b"1")).add(b"2")
    commit = tree.next(tree.append(b"3"), receipt=Receipt("r", b"", tree.id, ""))
    commit.head.version = version
    with pytest.raises(Conflict):
        await store.commit(commit)
    assert await tree.records() == [b"1", b"2"]
    assert await store.receipt("ann", "r") is None


async def test_a_key_or_request_id_is_taken_once_for_each_owner(store):
    await Tree(store, key="k").commit(receipt=Receipt("r", b"", "s", "t"))
    await Tree(store, "bob", key="k").commit(receipt=Receipt("r", b"", "s", "t"))
    for tree, request_id in ((Tree(store, key="k"), "new"), (Tree(store), "r")):
        with pytest.raises(Conflict):
            await tree.commit(receipt=Receipt(request_id, b"", "s", "t"))
        assert await store.head(tree.id) is None


async def test_one_of_many_racing_commits_wins(store):
    tree = await Tree(store).add(b"first")
    commit = tree.next(tree.append(b"?"))
    rivals = [
        replace(commit, appends=[replace(commit.appends[0], records=[b"%d" % n])])
        for n in range(20)
    ]
    results = await asyncio.gather(*map(store.commit, rivals), return_exceptions=True)
    assert sum(isinstance(result, Conflict) for result in results) == 19
    assert await tree.records() == [b"first", b"%d" % results.index(None)]


async def test_a_commit_that_fails_does_not_hurt_those_beside_it(store):
    trees = [Tree(store, key="same" if n in (7, 9) else "") for n in range(150)]
    commits = [tree.next(tree.append(tree.id.encode(), b"x" * n)) for n, tree in enumerate(trees)]
    commits[20].appends[0].state_time = None
    commits[30].head.owner = "\ud800"
    results = await asyncio.gather(*map(store.commit, commits), return_exceptions=True)
    failed = {n for n, result in enumerate(results) if result}
    assert failed in ({7, 20, 30}, {9, 20, 30})
    assert not isinstance(results[20], Conflict | Refusal)
    for n, tree in enumerate(trees):
        assert await tree.records() == ([] if n in failed else [tree.id.encode(), b"x" * n])


async def test_a_cancelled_commit_is_whole_or_absent(store, url, opened):
    trees = [Tree(store) for _ in range(50)]
    tasks = [asyncio.create_task(tree.add(b"1", b"2")) for tree in trees]
    await asyncio.sleep(0)
    for task in tasks[::2]:
        task.cancel()
    await asyncio.gather(*tasks[1::2])
    await store.close()
    store = await opened(url)
    for tree in trees:
        records = await store.records(tree.id, 0, 10, 100)
        assert records == ([b"1", b"2"] if await store.head(tree.id) else [])


@pytest.mark.parametrize(
    ("after", "limit", "max_bytes", "sizes"),
    [
        (0, 2, 999, [10, 20]),
        (1, 9, 50, [20, 30]),
        (1, 9, 49, [20]),
        (2, 9, 1, [30]),
        (4, 9, 999, []),
        (2**63 - 1, 9, 999, []),
    ],
)
async def test_records_are_paged_by_count_and_size(store, after, limit, max_bytes, sizes):
    tree = await Tree(store).add(*(b"x" * size for size in (10, 20, 30, 1)))
    await Tree(store).add(b"the next session's")
    assert list(map(len, await store.records(tree.id, after, limit, max_bytes))) == sizes


async def test_blobs_are_read_in_ranges_and_never_replaced(store):
    data = random.Random(1).randbytes(5 << 20)
    tree = await Tree(store).add(b"1", blobs={"big": data, "empty": b""})
    await tree.add(b"2", blobs={"big": b"other"})
    assert await store.blob(tree.id, "big") == data
    sizes = [await store.blob_size(tree.id, name) for name in ("big", "empty", "other")]
    assert sizes == [len(data), 0, None]
    assert await store.blob(tree.id, "big", 3_000_000, 10) == data[3_000_000:3_000_010]
    assert await store.blob(tree.id, "big", len(data) - 3, EVERYTHING) == data[-3:]
    assert await store.blob(tree.id, "big", len(data)) == b""
    assert await store.blob(tree.id, "big", EVERYTHING, 1) == b""
    assert await store.blob(tree.id, "empty") == b""
    assert await store.blob((await Tree(store).commit()).id, "big") is None


async def test_release_removes_the_whole_tree_and_nothing_revives_it(store):
    kept = await Tree(store, labels={"a": "b"}).add(b"kept")
    tree = Tree(store, key="k", labels={"a": "b"})
    await tree.commit(
        tree.append(b"1"),
        tree.append(b"2", session="child", blobs={"b": b"3"}),
        receipt=Receipt("r", b"d", "child", "t"),
        calls=[QueuedCall("c", "child", "q", "", False)],
        wake_time=1,
    )
    with pytest.raises(Conflict):
        await store.release(tree.id, 2, {})
    await tree.release()
    for late in (tree.release, tree.commit, lambda: tree.add(b"late")):
        with pytest.raises(Conflict):
            await late()
    assert await store.head(tree.id) is await store.head("child") is None
    assert await store.blob("child", "b") is None
    assert await store.receipt("ann", "r") == Receipt("r", b"", "", "", released=True)
    assert await store.waiting_calls("ann", "q", [], 9) == await store.claim(9) == []
    assert await listed(store, labels={"a": "b"}) == [kept.id]
    assert await kept.records() == [b"kept"]
    await Tree(store, key="k").commit()


async def test_only_receipts_released_long_enough_ago_are_forgotten(store):
    await Tree(store).commit(receipt=Receipt("live", b"", "s", "t"))
    await (await Tree(store).commit(receipt=Receipt("gone", b"", "s", "t"))).release()
    await store.forget_receipts(store.now() - 60_000_000)
    assert await store.receipt("ann", "gone")
    await store.forget_receipts(store.now() + 60_000_000)
    assert await store.receipt("ann", "gone") is None
    assert await store.receipt("ann", "live")


async def test_the_clock_is_in_microseconds_since_the_epoch(store):
    assert store.now() / 1e6 == pytest.approx(time.time(), abs=30)


async def test_a_closed_store_refuses_calls(store):
    await store.close()
    for call in (Tree(store).commit, Tree(store).records, lambda: store.head("x")):
        with pytest.raises(Refusal, match="closed"):
            await call()
