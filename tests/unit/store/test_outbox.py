"""The feed and the deliveries, on both stores."""

import asyncio

import asyncpg
import pytest

from tests.unit.store.trees import EVERYTHING, Tree, publishing
from turnkeep_server.base.limits import DAY
from turnkeep_server.store.outbox.deliveries import DeliveryQuery
from turnkeep_server.store.outbox.feed import PlaceGone
from turnkeep_server.store.outbox.rows import FeedPlace, Report
from turnkeep_server.store.store import Conflict

START = FeedPlace(0, 0)


async def publish(tree, *records):
    await tree.store.commit(publishing(tree.next(tree.append(*records))))
    return tree


async def read(store, after=START, owner=None, limit=100):
    await store.outbox.writes.number_entries()
    return await store.outbox.feed.page(owner, after, limit)


def named(entries):
    return [(entry.session_id, entry.sequence) for _, entry in entries]


async def claimed(store, *reports, limit=9, lease=DAY):
    attempts = await store.outbox.writes.exchange("hook", reports, limit, lease)
    return {(each.session_id, each.sequence): each for each in attempts}


def delivered(attempt):
    return Report(attempt.id, attempt.number)


async def test_the_feed_is_read_in_pages_by_owner_and_loses_only_content_to_a_release(store):
    ann, bob = await publish(Tree(store), b"a1", b"a2"), await publish(Tree(store, "bob"), b"b1")
    lost = publishing(ann.next(ann.append(b"lost")))
    lost.head.version += 1
    with pytest.raises(Conflict):
        await store.commit(lost)

    whole = await read(store)
    assert named(whole.entries) == [(ann.id, 1), (ann.id, 2), (bob.id, 1)]
    assert len((await store.outbox.deliveries.page(DeliveryQuery(9)))[0]) == 3
    first = await read(store, owner="ann", limit=1)
    rest = await read(store, first.end, "ann")
    assert (first.entries + rest.entries, first.has_more) == (whole.entries[:2], True)
    assert (rest.end, rest.has_more) == (await store.outbox.feed.last(), False)

    await bob.release()
    places, contents = [place for place, _ in whole.entries], store.outbox.feed.contents
    assert [each.record for each in await contents(places, EVERYTHING)] == [b"a1", b"a2", None]
    assert [each.record for each in await contents(places, 1)] == [b"a1"]


async def test_trimming_keeps_the_place_after_what_it_deletes(store):
    tree = await publish(Tree(store), *[b""] * 2100)
    middle = (await read(store)).end
    end = await store.outbox.feed.last()
    await store.outbox.writes.trim_feed(0)
    assert await store.outbox.feed.first() == START
    await store.outbox.writes.trim_feed(store.now() + DAY)
    for place, was_trimmed in ((START, True), (middle, True), (end._replace(stamp=1), False)):
        with pytest.raises(PlaceGone) as gone:
            await read(store, place)
        assert gone.value.was_trimmed == was_trimmed
    await publish(tree, b"next")
    assert named((await read(store, end)).entries) == [(tree.id, 2101)]


async def test_a_late_commit_is_not_skipped_and_an_open_one_holds_nothing_up(opened, postgres_url):
    store = await opened(postgres_url)
    slow = await asyncpg.connect(postgres_url)
    await slow.execute(
        """BEGIN; INSERT INTO turnkeep.feed (owner, session_id, turn_id, sequence, kind, time,
            label_digests) VALUES ('ann', 'slow', '', 1, '', 0, '')"""
    )
    quick = await publish(Tree(store), b"quick")
    page = await read(store)
    assert named(page.entries) == [(quick.id, 1)]
    await slow.execute("COMMIT")
    await slow.close()
    assert named((await read(store, page.end)).entries) == [("slow", 1)]


async def test_a_sessions_deliveries_are_claimed_one_after_another(store):
    ann, bob = await publish(Tree(store), b"", b"", b""), await publish(Tree(store), b"")
    first = await claimed(store)
    assert set(first) == {(ann.id, 1), (bob.id, 1)}
    assert not await claimed(store) and not await store.outbox.writes.exchange("other", [], 9, DAY)

    one, later = first[ann.id, 1], store.now() + DAY // 2
    assert not await claimed(store, delivered(first[bob.id, 1]), Report(one.id, 1, "no", later))
    assert await store.outbox.deliveries.next_wake_time("hook") == later
    await store.outbox.writes.retry("hook", one.id)
    assert (await claimed(store, lease=0))[ann.id, 1].number == 2
    assert (await claimed(store))[ann.id, 1].number == 3  # The claim ran out.
    await store.outbox.writes.retry("hook", one.id)
    assert not await claimed(store, Report(one.id, 2, "late, and so ignored"))

    [two] = (await claimed(store, Report(one.id, 3, "given up"))).values()
    [three] = (await claimed(store, delivered(two))).values()
    assert (two.sequence, three.sequence) == (2, 3)
    assert not await claimed(store, delivered(three), delivered(three))
    [failed], _ = await store.outbox.deliveries.page(DeliveryQuery(9))
    assert (failed.delivery_id, failed.attempts, failed.last_error) == (one.id, 3, "given up")
    assert await store.outbox.deliveries.next_wake_time("hook") is None


async def test_only_old_failures_and_unknown_webhooks_deliveries_are_forgotten(store):
    await publish(Tree(store), b"", b"", b"")
    [one] = (await claimed(store)).values()
    await claimed(store, Report(one.id, 1, "given up"), limit=0)
    reads, later = store.outbox.deliveries, store.now() + DAY
    assert await reads.abandoned([], 0, 9) == []
    assert await reads.abandoned(["hook"], later, 9) == [one.id]
    await store.outbox.writes.forget_deliveries([one.id], 0)
    assert [await reads.count("hook", has_failed=each) for each in (True, False)] == [1, 2]
    while ids := await reads.abandoned(["other"], later, 9):
        await store.outbox.writes.forget_deliveries(ids, later)
    assert await reads.page(DeliveryQuery(9)) == ([], None)


async def test_writers_readers_and_senders_that_race_lose_and_reorder_nothing(url, store, opened):
    stores = [store, await opened(url) if store.cluster else store]
    trees, each_has = [Tree(stores[number % 2]) for number in range(6)], 15
    sent = []

    async def write(tree):
        for _ in range(each_has):
            await publish(tree, b"")

    async def follow(replica):
        seen, place = [], START
        while len(seen) < len(trees) * each_has:
            page = await read(replica, place, limit=7)
            seen, place = seen + named(page.entries), page.end
        return seen

    async def send(replica):
        attempts = {}
        while attempts or len(sent) < len(trees) * each_has:
            attempts = await claimed(replica, *map(delivered, attempts.values()), limit=2)
            sent.extend(attempts)

    async with asyncio.timeout(60):
        one, other, *_ = await asyncio.gather(
            *map(follow, stores), *map(send, stores), *map(write, trees)
        )
    assert one == other
    for tree in trees:
        expected = [(tree.id, sequence) for sequence in range(1, each_has + 1)]
        for seen in (one, sent):
            assert [each for each in seen if each[0] == tree.id] == expected
