"""Copying a SQLite store into PostgreSQL."""

import re
import sqlite3
from contextlib import closing

import pytest

from tests.support.schedules import row
from tests.unit.store.trees import EVERYTHING, Tree, entry, listed, publishing
from turnkeep import v1
from turnkeep_server.base.errors import SetupError
from turnkeep_server.core.log.state import Tokens
from turnkeep_server.core.rules.summaries.usage import UsageEntry
from turnkeep_server.core.rules.workers import QueuedCall
from turnkeep_server.store.agents import AgentRow
from turnkeep_server.store.erasures import Erasure
from turnkeep_server.store.memories import User
from turnkeep_server.store.outbox.deliveries import DeliveryQuery
from turnkeep_server.store.rows import Receipt, SessionQuery, TurnQuery
from turnkeep_server.store.transfer import TABLES, copy_store
from turnkeep_server.store.usage import UsageQuery
from turnkeep_server.store.users import UserToken

ZOE = User("änn", "zoë")


async def fill(store):
    trees = [Tree(store, "änn", key=key, labels={key: "\0"}) for key in ("é", "Z", "a", "gone")]
    for n, tree in enumerate(trees):
        child = f"child {n}"
        commit = tree.next(
            tree.append(
                *[b"\0%d" % n] * 600,
                has_pending_approvals=n == 1,
                turns=[entry(n, state=10, reason=101)],
                usage=[UsageEntry(n, "zoë", {"é": "\0"}, "a", "m", Tokens(n), calls=1)],
            ),
            tree.append(b"", session=child, blobs={"b": bytes(300_000 * n)}),
            receipt=Receipt(tree.root.session_key, b"d", child, "t"),
            calls=[QueuedCall(f"c{n}", child, "q", "w", n == 0)],
            wake_time=n + 1,
            is_low_priority=n == 1,
            tallies={"queued": n},
        )
        await store.commit(publishing(commit) if n == 0 else commit)
    await trees[-1].release()
    [tail] = await store.search.tails(2)
    tail.terms, tail.agent_id = "c0ffee ", "a"
    await store.search.index.add([tail])
    await store.users.writes.add_token(UserToken(b"\xff", "änn", "zoë", 1, b"\0"))
    await store.agents.save(AgentRow("änn", "a", 0, 1, 1), v1.AgentVersion(version=1))
    await store.schedules.writes.save(row("é", 7, "änn"), with_request=True)
    await store.memories.save(ZOE, trees[0].id, "猫が好き", 1)
    await store.erasures.writes.begin(Erasure("era", "änn", "bob"), 5)
    await store.erasures.writes.hold("era", 6, [trees[0].id])
    return trees


async def everything(store, trees):
    seen = [
        await store.sessions(SessionQuery("änn", 9, EVERYTHING)),
        await listed(store, "änn", labels={"Z": "\0"}, has_pending_approvals=True),
        await store.waiting_calls("änn", "q", ["w"], 9),
        await store.turns(TurnQuery("änn", 9, EVERYTHING)),
        await store.unindexed_logs(None, 9),
        await store.wake_times(),
        await store.usage.page(UsageQuery("änn", ["user", "label:é"])),
        await listed(store, "änn", terms=[["c0ffee"]], agent_id="a"),
        await store.users.token(b"\xff"),
        await store.agents.find("änn", "a"),
        await store.schedules.find("änn", "é"),
        await store.memories.search(ZOE, "猫", 9),
        await store.erasures.due(6),
        await store.tally("queued", "änn"),
        await store.outbox.feed.page("änn", await store.outbox.feed.first(), 9),
        await store.outbox.deliveries.page(DeliveryQuery(9)),
    ]
    for n, tree in enumerate(trees):
        seen += [
            await store.head(tree.id),
            await store.records(tree.id, 0, 999, EVERYTHING),
            await store.blob(f"child {n}", "b"),
            await store.heartbeats(tree.id),
            await store.session_for_key("änn", tree.root.session_key),
            await store.receipt("änn", tree.root.session_key),
        ]
    return seen


@pytest.fixture
async def filled(opened, sqlite_url):
    store = await opened(sqlite_url)
    trees = await fill(store)
    expected = await everything(store, trees)
    await store.close()
    return trees, expected


async def test_the_copy_answers_as_the_original_did_and_goes_on(
    opened, filled, sqlite_url, postgres_url
):
    trees, expected = filled
    report = await copy_store(sqlite_url, postgres_url)
    assert (report.sessions, report.records) == (6, 1803)
    assert all(report.rows.values())
    store = await opened(postgres_url)
    assert await everything(store, trees) == expected
    await store.commit(trees[0].next(trees[0].append(b"more")))
    await store.memories.save(ZOE, trees[0].id, "犬も", 2)
    await Tree(store).commit()
    [newest], _ = await store.sessions(SessionQuery("ann", 1, 99))
    assert newest.position == 9
    assert len(await store.claim(9)) == 2


async def test_a_turn_that_was_running_is_recovered_from_the_copy(opened, sqlite_url, postgres_url):
    source = await opened(sqlite_url)
    tree = await Tree(source).commit(holder=source.replica)
    await source.close()
    await copy_store(sqlite_url, postgres_url)
    [head] = await (await opened(postgres_url)).claim(9)
    assert (head.root_id, head.crashes) == (tree.id, 1)


async def test_a_source_that_is_absent_or_in_use_or_a_used_target_is_refused(
    opened, sqlite_url, postgres_url
):
    with pytest.raises(SetupError, match="from a sqlite"):
        await copy_store(postgres_url, sqlite_url)
    with pytest.raises(SetupError, match="there is no store"):
        await copy_store(sqlite_url, postgres_url)
    source = await opened(sqlite_url)
    with pytest.raises(SetupError, match="in use"):
        await copy_store(sqlite_url, postgres_url)
    await source.close()
    await Tree(await opened(postgres_url)).commit()
    with pytest.raises(SetupError, match="not empty"):
        await copy_store(sqlite_url, postgres_url)


async def test_a_copy_that_reads_back_wrong_is_not_kept(
    opened, filled, postgres, sqlite_url, postgres_url
):
    store = await opened(postgres_url)
    postgres.sql(
        """CREATE FUNCTION spoil() RETURNS trigger LANGUAGE plpgsql
            AS $$ BEGIN NEW.data := NEW.data || 'x'; RETURN NEW; END $$;
        CREATE TRIGGER spoil BEFORE INSERT ON turnkeep.blobs
            FOR EACH ROW EXECUTE FUNCTION spoil()""",
        postgres_url,
    )
    with pytest.raises(SetupError, match="blobs differs"):
        await copy_store(sqlite_url, postgres_url)
    assert await listed(store, "änn") == []


async def test_every_table_and_column_is_copied(opened, path, postgres, sqlite_url, postgres_url):
    await opened(sqlite_url)
    await opened(postgres_url)
    with closing(sqlite3.connect(path)) as db:
        source = db.execute(
            """SELECT t.name, c.name FROM sqlite_master AS t, pragma_table_info(t.name) AS c
            WHERE t.type = 'table' AND t.name != 'sqlite_sequence'
                AND t.name NOT LIKE 'memory_terms%' AND t.name NOT LIKE 'session_terms%'"""
        ).fetchall()
    read = {
        (table.name, re.match(r"\w+", table.in_sqlite.get(name, name))[0])
        for table in TABLES
        for name in table.columns.split()
    }
    # Claims work out again what is left behind. PostgreSQL needs no clock or leftovers.
    left = {column for column in set(source) - read if column[0] not in ("clock", "leftovers")}
    # And `whole_records` puts back what a record repeats.
    repeats = ("repeat_size", "repeat_offset", "source_distance", "source_offset")
    assert left == {("trees", "due"), *(("records", name) for name in repeats)}
    target = postgres.sql(
        """SELECT table_name, column_name FROM information_schema.columns
        WHERE table_schema = 'turnkeep' AND table_name NOT IN ('drafts', 'turnkeep_schema')""",
        postgres_url,
    )
    written = {f"{table.name}|{name}" for table in TABLES for name in table.columns.split()}
    assert set(target.split()) - written == {
        "memories|vector",
        "session_words|vector",
        "tallies|shard",
        "trees|due_time",
        "trees|lease_end",
    }


async def test_the_feed_and_deliveries_go_on_after_those_copied(
    opened, filled, sqlite_url, postgres_url
):
    await copy_store(sqlite_url, postgres_url)
    store = await opened(postgres_url)
    end = await store.outbox.feed.last()
    await store.commit(publishing(Tree(store).next()))
    await store.outbox.writes.number_entries()
    assert (await store.outbox.feed.page(None, end, 9)).end.position == 601
    assert len(await store.outbox.writes.exchange("hook", [], 256, 0)) == 2
