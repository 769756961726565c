"""What the stores count for each owner, and the limits on a claim."""

import asyncio
from collections import Counter

import pytest

from tests.unit.store.trees import Tree
from turnkeep_server.base.limits import SECOND
from turnkeep_server.store.rows import ClaimRules
from turnkeep_server.store.store import Conflict


async def claimed(store, limit, rules):
    return Counter(head.owner for head in await store.claim(limit, rules=rules))


async def test_a_claim_fills_each_owners_room_and_no_more(store):
    rules = ClaimRules(max_running=2, max_running_by_owner={"big": 4})
    held = await Tree(store, "ann").commit(holder=store.replica)
    for owner in ("ann", "big", "cy") * 5:
        await Tree(store, owner).commit(wake_time=1)
    assert await claimed(store, 99, rules) == {"ann": 1, "big": 4, "cy": 2}
    assert await claimed(store, 99, rules) == {}
    await held.commit(holder="")
    assert await claimed(store, 1, rules) == {"ann": 1}


async def test_a_claim_is_not_short_while_any_owner_has_room_and_work(store):
    for owner in "abbbbb":
        await Tree(store, owner).commit(wake_time=1)
    assert await claimed(store, 5, ClaimRules(max_running=9)) == {"a": 1, "b": 4}


async def test_occupancy_counts_held_trees_and_notices_those_passed_over(store):
    await Tree(store).commit(holder=store.replica)
    await Tree(store, "bob").commit(holder=store.replica)
    await Tree(store).commit(wake_time=store.now() + 999 * SECOND)
    assert await store.occupancy("ann") == (1, False)
    await Tree(store).commit(wake_time=1)
    assert await claimed(store, 9, ClaimRules(max_running=1)) == {}
    assert [await store.occupancy(owner) for owner in ("ann", "bob", "cy")] == [
        (1, True),
        (1, False),
        (0, False),
    ]
    await store.claim(9)
    assert await store.occupancy("ann") == (2, False)


async def test_replicas_that_claim_at_once_share_an_owners_room(postgres_url, opened):
    stores = [await opened(postgres_url) for _ in range(3)]
    await asyncio.gather(*(Tree(stores[0]).commit(wake_time=1) for _ in range(90)))
    await asyncio.gather(*(each.claim(0) for each in stores))
    await asyncio.gather(*(each.claim(64, rules=ClaimRules(max_running=20)) for each in stores))
    assert await stores[0].occupancy("ann") == (20, True)


async def test_tallies_add_up_by_name_and_owner_and_outlast_a_release(store):
    trees = [Tree(store, owner) for owner in ("ann", "ann", "bob") * 4]
    await asyncio.gather(*(tree.commit(tallies={"a": 2**40, "b": 1}) for tree in trees))
    await trees[0].commit(tallies={"b": -1})
    await trees[0].release(b=-2)
    with pytest.raises(Conflict):
        await trees[0].release(b=100)
    with pytest.raises(Conflict):
        await trees[0].commit(tallies={"b": 100})
    asked = [("a", "ann"), ("b", "ann"), ("b", "bob"), ("b", None), ("b", "cy"), ("c", None)]
    assert [await store.tally(*each) for each in asked] == [8 * 2**40, 5, 4, 9, 0, 0]


async def test_owners_are_those_that_have_a_session(store):
    assert await store.owners() == []
    trees = [await Tree(store, owner).commit() for owner in ("bob", "ann", "Émile", "bob", "cy")]
    await trees[-1].release()
    assert sorted(await store.owners()) == ["ann", "bob", "Émile"]
