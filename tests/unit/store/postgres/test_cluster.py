"""Replicas that share a database: leases, notices, drafts, and faults between them."""

import asyncio
import random
import time
from dataclasses import replace
from urllib.parse import quote

import asyncpg
import pytest
from structlog.testing import capture_logs

from tests.support.postgres import PostgresCluster
from tests.support.relay import Relay
from tests.unit.store.postgres.listening import Ears, unavailable, until
from tests.unit.store.trees import Tree, listed
from turnkeep import v1
from turnkeep_server.base.limits import SECOND, SUSPECT_CRASHES
from turnkeep_server.core.rules.workers import QueuedCall
from turnkeep_server.store.postgres import clock
from turnkeep_server.store.rows import DraftPiece
from turnkeep_server.store.store import Conflict


@pytest.fixture
async def pair(opened, postgres_url):
    return await opened(postgres_url), await opened(postgres_url)


@pytest.fixture
async def admin(postgres_url):
    connection = await asyncpg.connect(postgres_url, server_settings={"search_path": "turnkeep"})
    yield connection
    await connection.close()


async def test_an_expired_lease_is_taken_over_and_the_old_holder_is_fenced(opened, postgres_url):
    old, new = await opened(postgres_url, lease_seconds=1), await opened(postgres_url)
    tree = await Tree(old).commit(holder=old.replica, generation=1)
    lease_end = (await new.wake_times()).trees
    [head] = await until(lambda: new.claim(9))
    assert time.time() * SECOND >= lease_end
    assert head == replace(tree.head, version=2, generation=2, crashes=1, holder=new.replica)
    assert await old.cluster.renew([tree.id]) == {}
    await old.hand_back([tree.id])
    with pytest.raises(Conflict):
        await tree.add(b"late")
    assert await new.cluster.versions([tree.id, "unknown"]) == {tree.id: 2}


async def test_only_the_holders_renewals_and_commits_extend_its_lease(pair):
    holder, other = pair
    tree = await Tree(holder).commit(holder=holder.replica, generation=7)
    first = (await other.wake_times()).trees
    await other.commit(tree.next())
    assert await other.cluster.renew([tree.id]) == {}
    assert (await other.wake_times()).trees == first
    assert await holder.cluster.renew([tree.id, "unknown"]) == {tree.id: 7}
    second = (await other.wake_times()).trees
    await tree.commit()
    assert first < second < (await other.wake_times()).trees


async def test_a_late_holder_keeps_a_lease_that_nobody_took(pair, admin):
    holder, other = pair
    tree = await Tree(holder).commit(holder=holder.replica)
    await admin.execute("UPDATE trees SET lease_end = 1")
    assert await other.claim(1, suspects=True) == []
    assert await holder.cluster.renew([tree.id]) == {tree.id: 0}
    assert await other.claim(1) == []


async def test_the_crash_that_makes_a_suspect_is_counted_before_it_is_claimed(pair):
    await Tree(pair[0]).commit(holder="dead", crashes=SUSPECT_CRASHES - 1)
    assert (await pair[1].wake_times()).trees is None
    assert await pair[1].claim(1) == []
    assert [head.crashes for head in await pair[1].claim(1, suspects=True)] == [SUSPECT_CRASHES]


async def test_a_locked_row_is_not_reported_lost_and_holds_up_no_other(pair, admin):
    store = pair[0]
    locked, free = [await Tree(store).commit(holder=store.replica) for _ in range(2)]
    lease_end = "SELECT lease_end FROM trees WHERE root_id = $1"
    before = await admin.fetchval(lease_end, free.id)
    async with admin.transaction():
        await admin.execute("SELECT FROM trees WHERE root_id = $1 FOR UPDATE", locked.id)
        assert await store.cluster.renew([locked.id, free.id]) == {locked.id: 0, free.id: 0}
    assert await admin.fetchval(lease_end, free.id) > before


async def test_replicas_that_claim_together_never_share_a_tree(pair):
    trees = await asyncio.gather(
        *(Tree(pair[0], f"o{n % 3}").commit(wake_time=1) for n in range(90))
    )
    claimed = []
    while any(rounds := await asyncio.gather(*(store.claim(7) for store in pair * 2))):
        claimed += [head.root_id for heads in rounds for head in heads]
    assert sorted(claimed) == sorted(tree.id for tree in trees)


async def test_batches_and_renewals_on_the_same_trees_never_deadlock(pair):
    trees = [await Tree(pair[0]).commit(holder=pair[0].replica) for _ in range(40)]
    chance = random.Random(1)
    for _ in range(15):
        commits = [tree.next(tree.append(b"x")) for tree in trees]
        writes = [store.commit(c) for store in pair for c in chance.sample(commits, len(commits))]
        renewal = pair[0].cluster.renew([tree.id for tree in trees])
        held, *results = await asyncio.gather(renewal, *writes, return_exceptions=True)
        assert len(held) == results.count(None) == 40
        assert sum(isinstance(result, Conflict) for result in results) == 40


async def test_others_hear_of_each_change_and_the_replica_itself_does_not(pair):
    store, other = pair
    own, ears = Ears(store), Ears(other)
    trees = await asyncio.gather(*(Tree(store).commit() for _ in range(500)))
    for tree in trees:
        await ears.hear("trees_changed", tree.id)
    assert not ears.heard
    await tree.commit(wake_time=1, calls=[QueuedCall("c", tree.id, "q", "", False)])
    await ears.hear("work_waiting")
    await ears.hear("calls_waiting")
    await ears.hear("trees_changed", tree.id)
    await store.claim(1)
    await ears.hear("trees_changed", tree.id)
    await store.hand_back([tree.id])
    await ears.hear("work_waiting")
    await ears.hear("trees_changed", tree.id)
    await store.release(tree.id, 4, {})
    await ears.hear("trees_changed", tree.id)
    other.cluster.want_drafts([tree.id for tree in trees])
    for tree in trees:
        await own.hear("drafts_wanted", tree.id)
    assert not own.heard


async def test_drafts_come_only_from_the_holder_and_go_with_a_claim_or_release(pair, admin):
    holder, other = pair
    ears = Ears(other)
    tree = await Tree(holder).commit(holder=holder.replica)
    pieces = [
        DraftPiece("m", 0, 0, b"a\0"),
        DraftPiece("m", 0, 2, b"cd"),
        DraftPiece("m", 1, 0, b"e"),
    ]
    await holder.cluster.add_drafts({tree.id: pieces[::-1] + pieces, "unknown": pieces})
    await other.cluster.add_drafts({tree.id: [DraftPiece("m", 0, 4, b"not the holder")]})
    await ears.hear("drafts_changed", tree.id)
    assert await other.cluster.drafts(tree.id, {("m", 0): 1, ("m", 1): 1}) == pieces[:2]
    # A call's arguments have a channel that the reader does not know of yet.
    assert await other.cluster.drafts(tree.id, {("m", 0): 4}) == pieces[2:]
    assert await other.cluster.drafts(tree.id, {("m", 0): 2, ("m", 1): 1}) == pieces[1:2]
    await holder.cluster.drop_drafts(["m"])
    assert await other.cluster.drafts(tree.id, {("m", 0): 0}) == []
    await holder.cluster.add_drafts({tree.id: pieces})
    await holder.hand_back([tree.id])
    [head] = await other.claim(1)
    assert await other.cluster.drafts(tree.id, {("m", 0): 0}) == []
    await other.cluster.add_drafts({tree.id: pieces})
    await other.release(tree.id, head.version, {})
    assert await admin.fetchval("SELECT count(*) FROM drafts") == 0


def test_the_clock_follows_the_database_but_not_a_slow_answer(monkeypatch):
    followed = clock.Clock()
    for asked, answered, database, expected in [
        (0, 10, 1000, 1000),
        (100, 900, 1100, 1890),
        (1000, 1010, 500, 500),
    ]:
        monkeypatch.setattr(clock, "ticks", lambda answered=answered: answered)
        followed.observe(asked, database)
        assert followed.now() == expected


async def test_a_replica_frozen_in_the_middle_of_a_call_holds_no_lock(
    opened, postgres, postgres_url
):
    other = await opened(postgres_url)
    async with Relay(postgres_url + "?sslmode=disable", postgres.port) as relay:
        frozen = await opened(relay.url)
        tree = await Tree(frozen).commit()
        relay.hold_back_sync_after = b"last words"
        commit = asyncio.create_task(
            tree.commit(tree.append(b"last words"), holder="", wake_time=1)
        )
        [head] = await until(lambda: other.claim(1))
        assert head.version == 3 and not commit.done()
    async with unavailable():
        await commit


async def test_stalled_connections_are_given_up_and_replaced(opened, postgres, postgres_url):
    other = await opened(postgres_url)
    async with Relay(postgres_url, postgres.port) as relay:
        store = await opened(relay.url, lease_seconds=1)
        ears = Ears(store)
        tree = await Tree(store).commit()
        relay.stalled = True
        calls = [store.cluster.renew([]), *(Tree(store).commit() for _ in range(500))]
        calls += [store.head(tree.id) for _ in range(50)]
        for result in await asyncio.gather(*calls, return_exceptions=True):
            assert result.reason == v1.ERROR_REASON_STORE_UNAVAILABLE
        relay.stalled = False
        relay.cut()

        async def hears_again():
            await Tree(other).commit()
            return ears.heard

        await until(hears_again)
        await tree.add(b"2")
        assert await tree.records() == [b"config", b"2"]


async def test_cancelled_calls_cost_no_connections(opened, postgres_url, admin):
    store = await opened(postgres_url)
    backends = "SELECT pid FROM pg_stat_activity WHERE datname = current_database()"
    await asyncio.gather(*(store.head("x") for _ in range(20)))
    await until(lambda: admin.fetchval(f"SELECT count(*) = 6 FROM ({backends}) AS b"))
    before = set(await admin.fetch(backends))
    for _ in range(30):
        tasks = [asyncio.create_task(store.head("x")) for _ in range(50)]
        await tasks[5]
        for task in tasks:
            task.cancel()
    assert await store.head("x") is None
    assert set(await admin.fetch(backends)) == before


async def test_what_was_acknowledged_survives_a_crash_even_if_the_default_is_not_to_wait(opened):
    with PostgresCluster(synchronous_commit="off", wal_writer_delay="10s") as cluster:
        store = await opened(cluster.url())
        trees = await asyncio.gather(*(Tree(store).commit() for _ in range(20)))
        cluster.crash()
        for call in (Tree(store).commit, trees[0].records, lambda: store.cluster.renew([])):
            async with unavailable():
                await call()
        cluster.start()
        assert sorted(await listed(store)) == sorted(tree.id for tree in trees)
        await trees[0].add(b"2")
        await store.close()


async def test_it_works_behind_pgbouncer_and_listens_past_it(opened, postgres, postgres_url):
    with postgres.pgbouncer(default_pool_size=2) as port, capture_logs() as logs:
        pooled = postgres_url.replace(f":{postgres.port}/", f":{port}/")
        deaf, hearing = await asyncio.gather(
            opened(pooled), opened(f"{pooled}?listen_url={quote(postgres_url, safe='')}")
        )
        [warning] = logs
        assert "listen_url" in warning["event"]
        ears = Ears(hearing)

        async def use(store):
            tree = await Tree(store).commit(holder=store.replica)
            assert await store.cluster.renew([tree.id]) == {tree.id: 0}
            assert await tree.records() == [b"config"]
            assert tree.id in await listed(store)
            await tree.release()
            assert await store.head(tree.id) is None
            return tree

        first, *_ = await asyncio.gather(*map(use, [deaf, hearing] * 15))
        await ears.hear("trees_changed", first.id)
