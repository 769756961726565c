from dataclasses import replace

from tests.support.schedules import row
from turnkeep_server.store.schedules import TALLY, ScheduleQuery
from turnkeep_server.store.transfer import copy_store


async def add(store, *rows):
    return [await store.schedules.writes.save(each, with_request=True) for each in rows]


async def names(store, limit=9, max_bytes=1000, **filters):
    page, place = await store.schedules.page(ScheduleQuery(limit, max_bytes, **filters))
    return [each.schedule_id for each in page], place


async def test_a_save_holds_only_on_the_version_and_the_schedule_that_it_read(store):
    table, writes = store.schedules, store.schedules.writes
    assert await add(store, row("a", 5), row("a", 6), row("a", 7, "änn")) == [True, False, True]
    first = await table.find("default", "a")
    assert first == replace(row("a", 5), version=1)
    taken = replace(first, firing_time=5, held_until=9)
    assert await writes.save(replace(taken, request=b"not written"))
    assert not await writes.save(first)
    assert await table.find("default", "a") == replace(taken, version=2)

    assert [await writes.delete("default", "a") for _ in range(2)] == [True, False]
    assert not await writes.save(first)
    await add(store, replace(row("a", 5), secret="anew"))
    assert not await writes.save(first)
    assert [await store.tally(TALLY, owner) for owner in ("default", "änn")] == [1, 1]


async def test_it_finds_what_is_due_and_pages_by_count_and_size(store):
    table, paused = store.schedules, row("paused", 1)
    paused.summary.ClearField("next_time")
    assert (await store.wake_times()).schedules is None
    await add(store, row("z", 30), row("b", 20, task="x" * 2000), row("c", 25, "änn"), paused)
    assert (await store.wake_times()).schedules == 20
    assert [sorted(await table.owners_due(now)) for now in (19, 20, 30)] == [
        [],
        ["default"],
        ["default", "änn"],
    ]
    assert [each.summary.schedule_id for each in await table.due("default", 30, 9)] == ["b", "z"]

    pages, place = [], 0
    while place is not None:
        page, place = await names(store, after_place=place)
        pages.append(page)
    assert pages == [["z"], ["b"], ["c", "paused"]]
    page, place = await names(store, 2, 9000, owner="default")
    assert (page, await names(store, owner="default", after_place=place)) == (
        ["z", "b"],
        (["paused"], None),
    )
    assert (await names(store, id="c"), await names(store, owner="")) == ((["c"], None), ([], None))


async def test_a_copy_to_postgres_keeps_a_time_that_was_under_way(opened, sqlite_url, postgres_url):
    source, taken = await opened(sqlite_url), replace(row("a", 9), firing_time=5, held_until=7)
    await add(source, taken)
    await source.close()
    await copy_store(sqlite_url, postgres_url)
    store = await opened(postgres_url)
    assert await store.schedules.due("default", 7, 9) == [replace(taken, version=1)]
    await add(store, row("b", 9))
    assert (await names(store), await store.tally(TALLY, "default")) == ((["a", "b"], None), 2)
