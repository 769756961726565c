"""Memories and their search, on both stores."""

import asyncio

from tests.unit.store.trees import Tree
from turnkeep_server.base import limits
from turnkeep_server.store.memories import Saving, User

ANN = User("acme", "ann")
# Each fact, and the queries that must find it first.
FOUND_BY = {
    "Is allergic to peanuts.": ["PEANUT", "any allergy?", "peanuts NOT (tea"],
    "Has two cats": ["cat"],
    "Drinks café au lait in Zürich": ["cafe", "ZURICH", "cafe\u0301"],
    "Wohnt in der Hauptstraße": ["hauptstrasse"],
    "Lives in Łódź": ["lodz", "living"],
    "İstanbul'da doğdu": ["istanbul", "dogdu"],
    "我住在北京市朝阳区": ["北京", "他去过北京吗"],
    "猫が好きで、コーヒーは飲まない": ["猫", "コーヒー", "ｺｰﾋｰ"],
    "서울에서 일해요": ["서울"],
    "ฉันชอบกินมะม่วง": ["มะม่วง"],
    "У неё есть собака": ["собаку", "нее"],
    "मुझे हिन्दी पसंद है": ["हिन्दी"],
    "يُحِبُّ القهوة": ["يحب"],
    "Order A-1042 came late 🚚": ["1042", "🚚"],
}


async def saver(store):
    session_id = (await Tree(store).commit()).id
    return lambda text, user=ANN: store.memories.save(user, session_id, text, 1)


async def found(store, query, user=ANN):
    return [memory.text for memory in await store.memories.search(user, query, 20)]


async def test_search_finds_words_in_any_language_and_takes_any_text(store):
    save = await saver(store)
    for text in FOUND_BY:
        await save(text)
    for text, queries in FOUND_BY.items():
        for query in queries:
            assert (await found(store, query))[:1] == [text], query
    for query in ["", '"', "*", "x:y & !z | <->", "NEAR(", "'; --", "\0\\", "1043", "zq " * 10**6]:
        assert await found(store, query) == []


async def test_a_rare_word_counts_for_more_and_then_the_newest_is_first(store):
    save = await saver(store)
    for text in ("my big cat", "a red fox", "my big car", "my big hat"):
        await save(text)
    assert await found(store, "my big fox") == [
        "a red fox",
        "my big hat",
        "my big car",
        "my big cat",
    ]


async def test_memories_belong_to_one_user_of_one_owner(store):
    save, table = await saver(store), store.memories
    memory_id, _ = await save("likes tea")
    for other in (User("acme", "bob"), User("bolt", "ann")):
        await save("hates tea", other)
        assert await found(store, "likes tea", other) == ["hates tea"]
        assert await table.named(other, memory_id) is None
        assert await table.writes.delete(other, [memory_id]) == 0
    assert await table.writes.delete(ANN, [memory_id]) == 1
    await save("likes rain")
    assert await found(store, "tea") == []


async def test_saves_at_once_keep_each_fact_once_and_within_the_limit(store, monkeypatch):
    monkeypatch.setattr(limits, "MEMORIES", 5)
    save = await saver(store)
    twins = await asyncio.gather(*map(save, ["Likes tea", "likes  TEA.", "likes tea"]))
    assert len({memory_id for memory_id, _ in twins}) == 1
    assert sorted(outcome for _, outcome in twins) == [Saving.KNOWN, Saving.KNOWN, Saving.SAVED]
    more = await asyncio.gather(*(save(f"likes {number}") for number in range(7)))
    assert [outcome for _, outcome in more].count(Saving.FULL) == 3
    assert len(await found(store, "likes")) == 5
    assert (await save("likes tea"))[1] is Saving.KNOWN


async def test_a_session_that_is_released_saves_nothing(store):
    tree = await Tree(store).commit()
    await tree.release()
    assert (await store.memories.save(ANN, tree.id, "late", 1))[1] is Saving.SESSION_GONE
    assert await store.memories.count(ANN) == 0
