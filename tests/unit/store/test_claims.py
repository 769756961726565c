"""Claims and workers' calls, on both stores."""

import asyncio
from dataclasses import replace

import pytest

from tests.unit.store.trees import Tree
from turnkeep_server.base.limits import SECOND, SUSPECT_CRASHES
from turnkeep_server.core.log.records import FORMAT
from turnkeep_server.core.rules.workers import QueuedCall
from turnkeep_server.store.store import Conflict


async def test_a_claim_takes_only_what_is_due_and_fences_earlier_writers(store):
    await Tree(store).commit()
    await Tree(store).commit(wake_time=store.now() + 999 * SECOND)
    await Tree(store).commit(wake_time=1, holder=store.replica)
    await Tree(store).commit(wake_time=1, format=FORMAT + 1)
    tree = await Tree(store).commit(wake_time=store.now())
    assert await store.claim(9) == [
        replace(tree.head, version=2, generation=1, holder=store.replica)
    ]
    assert await store.claim(9) == []
    with pytest.raises(Conflict):
        await tree.add(b"stale")


async def test_claims_go_round_the_owners_and_take_each_ones_oldest(store):
    busy = [await Tree(store, "").commit(wake_time=10 - n) for n in range(6)]
    for owner in "bbcc":
        await Tree(store, owner).commit(wake_time=100)
    heads = [*await store.claim(1), *await store.claim(1), *await store.claim(4)]
    owners = [head.owner for head in heads]
    assert sorted(owners[:3]) == sorted(owners[3:]) == ["", "b", "c"]
    heads += await store.claim(99)
    assert [head.root_id for head in heads if not head.owner] == [t.id for t in reversed(busy)]


async def test_a_tree_that_was_due_and_is_put_off_is_not_claimed(store):
    trees = [await Tree(store).commit(wake_time=n) for n in (1, 2)]
    await store.claim(1)
    await trees[1].commit(wake_time=store.now() + 999 * SECOND)
    assert await store.claim(9) == []


async def test_suspects_are_claimed_apart_with_the_fewest_crashes_first(store):
    for extra in (1, -1, 0):
        await Tree(store).commit(wake_time=1, crashes=SUSPECT_CRASHES + extra)
    assert [head.crashes for head in await store.claim(9)] == [SUSPECT_CRASHES - 1]
    for extra in (0, 1):
        [head] = await store.claim(1, suspects=True)
        assert head.crashes == SUSPECT_CRASHES + extra


async def test_the_next_wake_time_ignores_what_a_claim_would_not_take(store):
    await Tree(store).commit(wake_time=1, crashes=SUSPECT_CRASHES)
    await Tree(store).commit(wake_time=1, format=FORMAT + 1)
    assert (await store.wake_times()).trees is None
    later = store.now() + 999 * SECOND
    await Tree(store).commit(wake_time=later + 1)
    await Tree(store).commit(wake_time=later)
    assert await store.claim(9) == []
    assert (await store.wake_times()).trees == later
    await asyncio.gather(Tree(store).commit(wake_time=5), Tree(store).commit(wake_time=5))
    await store.claim(1)
    assert (await store.wake_times()).trees == 5


async def test_a_lease_that_is_handed_back_is_due_and_counts_no_crash(store):
    tree = await Tree(store).commit(holder=store.replica)
    idle = await Tree(store).commit()
    await store.hand_back([tree.id, idle.id, "unknown"])
    assert await store.claim(9) == [replace(tree.head, version=3, generation=1)]
    assert (await store.head(idle.id)).version == 1


def call(call_id, worker="", taken=False, queue="q"):
    return QueuedCall(call_id, "session", queue, worker, taken)


async def test_calls_wait_in_order_for_the_workers_that_may_take_them(store):
    first = await Tree(store).commit(calls=[call("z"), call("y", "w1"), call("gone")])
    await Tree(store).commit(calls=[call("b"), call("c", "w2"), call("d", queue="other")])
    await Tree(store, "bob").commit(calls=[call("e")])
    await first.commit(calls=[call("new"), call("y", "w1"), call("z"), call("t", "w1", True)])
    await first.commit()
    expected = [call("z"), call("y", "w1"), call("b"), call("new")]
    assert await store.waiting_calls("ann", "q", ["w1"], 9) == expected
    assert await store.waiting_calls("ann", "q", [], 2) == [call("z"), call("b")]
    await first.commit(calls=[])
    assert await store.waiting_calls("ann", "q", ["w1"], 9) == [call("b")]


async def test_a_heartbeat_vouches_for_the_calls_that_wait_for_that_worker(store):
    busy = await Tree(store).commit(calls=[call("a")])
    waiting = await Tree(store).commit(calls=[call("b", "w"), call("c"), call("d", "absent")])
    assert await store.heartbeats(waiting.id) == {}
    before = store.now()
    await busy.commit(calls=[call("a", "w", True)])
    taken = (await store.heartbeats(busy.id))["a"]
    assert taken >= before
    await busy.commit(calls=[call("a", "w", True), call("e")])
    assert await store.heartbeats(busy.id) == {"a": taken}
    await store.note_heartbeat("a")
    beat = (await store.heartbeats(busy.id))["a"]
    assert beat > taken
    assert await store.heartbeats(waiting.id) == {"b": beat}
