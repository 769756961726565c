"""Listing sessions, on both stores."""

import asyncio
import itertools
import random

from tests.unit.store.trees import EVERYTHING, Tree, listed
from turnkeep_server.store.rows import SessionQuery


async def test_every_mix_of_filters_gives_the_sessions_that_pass_them_all(store):
    pick = random.Random(1).choice
    made = []
    for time in range(80):
        labels = {"a": pick(["x", "x\0"]), "b": pick(["", "y"])}
        tree = await Tree(store, pick(["ann", "ann", "bob"]), labels=labels).commit()
        state, pending = pick([1, 2, 3]), pick([True, False])
        await tree.add(b"2", state=state, state_time=time, has_pending_approvals=pending)
        made.insert(0, (tree, state, time, pending))
    for states, labels, approvals, before in itertools.product(
        [(), (2,), (3, 1, 3)],
        [{}, {"a": "x"}, {"a": "x\0", "b": ""}, {"c": "x"}],
        [False, True],
        [None, 0, 40],
    ):
        expected = [
            tree.id
            for tree, state, time, pending in made
            if tree.head.owner == "ann"
            and (not states or state in states)
            and labels.items() <= tree.root.labels.items()
            and (pending or not approvals)
            and (before is None or time < before)
        ]
        filters = {"states": states, "labels": labels, "has_pending_approvals": approvals}
        assert await listed(store, limit=12, state_before=before, **filters) == expected[:12]


async def test_the_most_and_longest_labels_can_be_stored_and_asked_for(store):
    noise = random.Random(1)
    labels = {noise.randbytes(256).hex(): noise.randbytes(256).hex() for _ in range(64)}
    owner = noise.randbytes(256).hex()
    tree = await Tree(store, owner, labels=labels).commit()
    assert await listed(store, owner, labels=labels) == [tree.id]
    assert await listed(store, owner, labels=labels | {list(labels)[-1]: "other"}) == []


async def test_children_are_listed_under_their_parent_with_their_config_and_holder(store):
    tree = Tree(store)
    child = tree.append(b"old", b"new", session="child", config_sequence=2)
    await tree.commit(tree.append(b"1"), child, holder=store.replica)
    assert await listed(store) == [tree.id]
    assert await listed(store, "bob", parent_id=tree.id) == []
    [found], more = await store.sessions(SessionQuery("ann", 1, 99, parent_id=tree.id))
    assert (found.summary, found.config_record, found.holder) == (b"child", b"new", store.replica)
    assert not more


async def test_pages_stay_put_while_sessions_are_added(store):
    trees = await asyncio.gather(*(Tree(store).commit() for _ in range(25)))
    seen, position, more = [], None, True
    while more:
        query = SessionQuery("ann", 4, EVERYTHING, before_position=position)
        page, more = await store.sessions(query)
        seen += [session.summary.decode() for session in page]
        position = page[-1].position
        await Tree(store).commit()
    assert sorted(seen) == sorted(tree.id for tree in trees)


async def test_a_page_ends_at_its_size_but_has_at_least_one_session(store):
    for _ in range(3):
        await Tree(store).add(b"c" * 90, summary=b"s" * 10)
    for max_bytes, count, more in ((1, 1, True), (299, 2, True), (300, 3, False)):
        page = await store.sessions(SessionQuery("ann", 10, max_bytes))
        assert (len(page[0]), page[1]) == (count, more)


async def test_a_position_is_never_used_again(store, url, opened):
    tree = await Tree(store).commit()
    [first], _ = await store.sessions(SessionQuery("ann", 1, 99))
    await tree.release()
    await store.close()
    store = await opened(url)
    await Tree(store).commit()
    [second], _ = await store.sessions(SessionQuery("ann", 1, 99))
    assert second.position > first.position
