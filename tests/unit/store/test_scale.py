"""No call reads more than a few rows because many sessions are stored.

This counts the work that each database does, which a plan that merely names an index can hide.
"""

import asyncio
import sqlite3
from contextlib import closing
from itertools import product

from tests.unit.store.trees import EVERYTHING, Tree, entry, listed
from turnkeep_server.core.log.turn_index import TurnEntry
from turnkeep_server.core.rules.workers import QueuedCall
from turnkeep_server.store.rows import Receipt, TurnPlace, TurnQuery
from turnkeep_server.store.sqlite import file

MANY = 100_000
# Half have finished. The others wait, each for an owner of its own or for one busy owner.
FILL = f"""
    CREATE TEMP TABLE many AS
    WITH RECURSIVE count (n) AS (SELECT 1 UNION ALL SELECT n + 1 FROM count WHERE n < {MANY})
    SELECT n, 's' || n AS id, CASE WHEN n % 4 = 1 THEN 'o' || n ELSE 'ann' END AS owner FROM count;
    INSERT INTO trees (root_id, owner, version, generation, holder, crashes, format, wake_time)
    SELECT id, owner, 1, 0, '', 0, 1, CASE WHEN n % 2 = 1 THEN 9000000000000000 + n END FROM many;
    INSERT INTO sessions (position, id, root_id, parent_id, owner, session_key, last_sequence,
        state, state_time, has_pending_approvals, config_sequence, summary, indexed_sequence)
    SELECT -n, id, id, '', owner, id, 1, 5 + n % 2, 1000000 - n, false, 1, BYTES, 1
    FROM many;
    INSERT INTO labels SELECT -n, 'team', BYTES, owner FROM many;
    INSERT INTO turns (session, sequence, create_time, state, reason, owner, opening)
    SELECT -n, 1, n, CASE n % 3 WHEN 0 THEN 10 ELSE 8 END, CASE n % 3 WHEN 0 THEN 101 ELSE 0 END,
        owner, (SELECT substr(summary, 2) FROM sessions LIMIT 1) FROM many;
    INSERT INTO blobs SELECT -n, 'b', BYTES FROM many;
    INSERT INTO receipts SELECT owner, id, BYTES, id, id, -n, NULL FROM many;
    INSERT INTO calls SELECT -n, id, id, id, owner, 'q', '', false, 0 FROM many;
"""
FILTERS = [
    {},
    {"states": [5]},
    {"states": [5, 6]},
    {"states": [1, 2]},
    {"states": [5], "before_position": -90_000},
    {"labels": {"team": "a"}},
    {"labels": {"team": "rare"}},
    {"labels": {"team": "a", "user": "rare"}, "states": [5]},
    {"labels": {"team": "a"}, "states": [2]},
    {"has_pending_approvals": True},
    {"state_before": 10},
    {"state_before": 10, "states": [5]},
    {"state_before": 10**15},
    {"parent_id": "s2", "labels": {"team": "a"}},
]
TURN_FILTERS = [
    {},
    {"states": [9]},
    {"states": [2, 3, 10]},
    {"reasons": [101]},
    {"reasons": [102, 103], "states": [10]},
    {"start_time": 50, "end_time": 60},
    {"before": TurnPlace(40, 0, 0)},
    {"session_id": "s2"},
]


async def use_everything(store):
    tree = Tree(store, key="k", labels={"team": "rare"})
    calls = [QueuedCall("c", tree.id, "q", "w", True), QueuedCall("d", tree.id, "q", "w", False)]
    await tree.commit(receipt=Receipt("r", b"", tree.id, "t"), calls=calls)
    await asyncio.gather(*(Tree(store).commit(wake_time=1) for _ in range(5)))
    await tree.add(b"2", blobs={"b": b"b"}, turns=[entry(1)])
    await tree.add(b"3", turns=[TurnEntry(1, retried_by="another")])
    for owner, filters in product(("ann", "o5", None), TURN_FILTERS):
        await store.turns(TurnQuery(owner, 5, EVERYTHING, **filters))
    assert (await store.turns(TurnQuery("ann", 5, EVERYTHING, labels={"team": "rare"})))[0]
    assert not await store.unindexed_logs(None, 9)
    for filters in FILTERS:
        await listed(store, limit=20, **filters)
    assert await store.head(tree.id) and await tree.records() and await store.blob(tree.id, "b")
    assert await store.session_for_key("ann", "k") and await store.receipt("ann", "r")
    assert await store.waiting_calls("ann", "q", ["w"], 9) and await store.heartbeats(tree.id)
    await store.note_heartbeat("c")
    claimed = [head.root_id for head in await store.claim(9)]
    assert len(claimed) == 5 and not await store.claim(1, suspects=True)
    assert (await store.wake_times()).trees
    if store.cluster:
        assert await store.cluster.renew(claimed) and await store.cluster.versions(claimed)
    await store.hand_back(claimed)
    await tree.release()
    await store.forget_receipts(store.now())
    await store.close()


async def test_sqlite_does_little_work(opened, sqlite_url, path, monkeypatch):
    await (await opened(sqlite_url)).close()
    with closing(sqlite3.connect(path)) as db:
        db.executescript(f"BEGIN; {FILL.replace('BYTES', 'CAST(char(97) AS BLOB)')} COMMIT")
    steps = []
    connect = file.connect

    def counting(*arguments):
        db = connect(*arguments)
        db.set_progress_handler(lambda: steps.append(100), 100)
        return db

    monkeypatch.setattr(file, "connect", counting)
    await use_everything(await opened(sqlite_url))
    # One scan of any table would take several steps for each row.
    assert 0 < sum(steps) < 2 * MANY


def counted(postgres, url, query):
    others = "SELECT FROM pg_stat_activity WHERE datname = current_database() OFFSET 1"
    while postgres.sql(f"SELECT EXISTS ({others})", url) == "t":
        pass  # A connection reports its counts as it ends.
    return int(postgres.sql(query, url))


async def test_postgresql_reads_few_rows(opened, postgres, postgres_url):
    rows_read = """SELECT (SELECT sum(seq_tup_read) FROM pg_stat_user_tables)
        + (SELECT sum(idx_tup_read) FROM pg_stat_user_indexes)"""
    await (await opened(postgres_url)).close()
    fill = FILL.replace("BYTES", "'a'")
    postgres.sql(f"SET search_path = turnkeep; {fill} ANALYZE", postgres_url)
    before = counted(postgres, postgres_url, rows_read)
    await use_everything(await opened(postgres_url))
    assert 0 < counted(postgres, postgres_url, rows_read) - before < MANY / 20


async def test_postgresql_searches_a_new_store_before_it_has_statistics(
    opened, postgres, postgres_url
):
    sessions = 1000
    pages_read = "SELECT sum(heap_blks_hit + idx_blks_hit) FROM pg_statio_user_tables"
    await (await opened(postgres_url)).close()
    fill = FILL.replace("BYTES", "'a'").replace(f"n < {MANY}", f"n < {sessions}")
    fill += """UPDATE sessions SET user_id = 'uma';
        INSERT INTO session_words SELECT -n, (SELECT string_agg('w' || n + m, ' ') || ' all '
            FROM generate_series(1, 100) AS m) FROM many"""
    postgres.sql(f"SET search_path = turnkeep; {fill}", postgres_url)
    for filters in ({}, {"user_id": "uma"}, {"labels": {"team": "a"}}, {"states": [5]}):
        before, store = counted(postgres, postgres_url, pages_read), await opened(postgres_url)
        assert not await listed(store, terms=[["absent"]], **filters)
        assert await listed(store, terms=[["all"]], **filters)
        assert not await listed(store, **filters | {"labels": {"team": "none"}})
        await store.close()
        assert 0 < counted(postgres, postgres_url, pages_read) - before < 10 * sessions, filters
