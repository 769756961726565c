"""The index of turns, on both stores."""

import asyncio
import random
from dataclasses import replace

import pytest

from tests.unit.store.trees import EVERYTHING, Tree, entry
from turnkeep import v1
from turnkeep_server.store import turn_listing
from turnkeep_server.store.rows import IndexedLog, TurnQuery

QUEUED, FAILED = v1.AGENT_STATE_QUEUED, v1.AGENT_STATE_FAILED


async def times(store, query):
    """Of every page."""
    turns, place = await store.turns(query)
    rest = [] if place is None else await times(store, replace(query, before=place))
    return [int(turn.turn_id) for turn in turns] + rest


@pytest.mark.parametrize("few", [1, 1000], ids=["common labels", "rare labels"])
async def test_any_filters_find_exactly_their_turns_in_order(store, monkeypatch, few):
    monkeypatch.setattr(turn_listing, "_FEW", few)
    chance, stored, commits = random.Random(1), [], []
    for _ in range(12):
        labels = {key: chance.choice("x\0") for key in chance.sample("ab", chance.randint(1, 2))}
        tree, turns = Tree(store, chance.choice(["ann", "bob"]), labels=labels), []
        for sequence in range(5):
            state = chance.choice([0, 8, 9, FAILED, FAILED, 11])
            reason = chance.choice([101, 102]) if state == FAILED else 0
            turns.append(entry(chance.randint(1, 20), sequence, state, reason))
            stored.append((tree, turns[-1]))
        commits.append(tree.add(b"config", turns=turns))
    await asyncio.gather(*commits)
    for _ in range(60):
        filters = {
            "states": chance.sample([QUEUED, 3, 8, 9, FAILED], 3),
            "reasons": chance.choice([[101], [101, 102]]),
            "labels": {key: chance.choice("x\0") for key in "ab"[: chance.randint(1, 2)]},
            "session_id": chance.choice(stored)[0].id,
            "start_time": chance.randint(1, 10),
            "end_time": chance.randint(10, 20),
        }
        chosen = dict(chance.sample(list(filters.items()), chance.randint(0, 3)))
        query = TurnQuery(chance.choice(["ann", None]), 4, EVERYTHING, **chosen)
        expected = [
            turn.create_time
            for tree, turn in stored
            if query.owner in (None, tree.head.owner)
            and query.session_id in ("", tree.id)
            and (not query.states or (turn.state or QUEUED) in query.states)
            and (not query.reasons or turn.reason in query.reasons)
            and query.labels.items() <= tree.root.labels.items()
            and (query.start_time or 0) <= turn.create_time < (query.end_time or 99)
        ]
        assert await times(store, query) == sorted(expected, reverse=True), query


async def test_labels_count_toward_the_size_of_a_page(store):
    tree = Tree(store, labels={"large": "x" * 1000})
    await tree.add(b"config", turns=[entry(n, n) for n in range(5)])
    for size, count in ((1, 1), (2500, 2)):
        turns, place = await store.turns(TurnQuery("ann", 9, size))
        assert len(turns) == count and place


async def test_turns_read_from_a_log_that_has_grown_since_are_not_stored(store):
    tree = await Tree(store).add(b"config", turns=[entry(1)])
    await tree.add(b"more", turns=[entry(2, 2)])
    await store.index_logs([IndexedLog(tree.id, 1, [entry(9)]), IndexedLog("gone", 1, [entry(9)])])
    assert await times(store, TurnQuery(None, 9, EVERYTHING)) == [2, 1]
