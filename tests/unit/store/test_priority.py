"""Claims of trees that have low priority, on both stores."""

import asyncio

from tests.unit.store.trees import Tree
from turnkeep_server.store.rows import ClaimRules


async def due(store, owners, *, is_low, wake_time=1):
    for owner in owners:
        await Tree(store, owner).commit(wake_time=wake_time, is_low_priority=is_low)


async def claimed(store, limit, **options):
    """Each tree's owner, as a capital if it has normal priority."""
    heads = await store.claim(limit, **options)
    return "".join(head.owner if head.is_low_priority else head.owner.upper() for head in heads)


async def test_normal_trees_come_first_and_each_priority_goes_round_the_owners(store):
    await due(store, "aaabb", is_low=True)
    await due(store, "ccca", is_low=False, wake_time=9)
    assert [await claimed(store, n) for n in (1, 1, 3, 1, 9)] == ["A", "C", "CCa", "b", "aba"]


async def test_low_priority_fills_a_claim_only_up_to_its_own_limit(store):
    await due(store, "aaaa", is_low=True)
    await due(store, "bb", is_low=False)
    assert await claimed(store, 9, low_limit=3) == "BBa"
    await due(store, "bb", is_low=False)
    assert await claimed(store, 9, low_limit=0) == "BB"


async def test_low_priority_leaves_part_of_an_owners_quota_free(store):
    rules = ClaimRules(max_running=4, max_running_by_owner={"b": 1})
    await due(store, "aaaaabb", is_low=True)
    assert await claimed(store, 9, rules=rules) == "abaa"
    assert await store.occupancy("a") == (3, False)
    assert await store.occupancy("a", is_low_priority=True) == (3, True)
    await due(store, "aab", is_low=False, wake_time=9)
    assert await claimed(store, 9, rules=rules) == "A"
    assert await store.occupancy("a") == (4, True)


async def test_a_commit_changes_a_trees_priority(store):
    first, second = await asyncio.gather(*(Tree(store, o).commit(wake_time=1) for o in "ab"))
    await first.commit(wake_time=1, is_low_priority=True)
    assert (await store.head(first.id)).is_low_priority is True
    assert (await store.head(second.id)).is_low_priority is False
    assert await claimed(store, 9) == "Ba"
