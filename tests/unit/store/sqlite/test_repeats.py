"""What a record repeats is stored once, and read back byte for byte."""

import pytest

from tests.unit.store.sqlite.test_wal import on_disk
from tests.unit.store.trees import EVERYTHING, Tree, publishing
from turnkeep import v1
from turnkeep_server.store.transfer import copy_store
from turnkeep_server.stored.v1.record_pb2 import Record

LONG = "an answer " * 30


def record(**fields):
    event = v1.Event(turn_id="turn_zq", time={"seconds": 1}, **fields)
    return Record(event=event).SerializeToString()


def ending(reply, output):
    return [
        record(assistant_message={"text": reply}),
        record(iteration_finished={"iteration": 1}),
        record(turn_finished={"result": {"output": output}}),
    ]


async def test_an_answer_is_in_the_file_once(opened, sqlite_url, path):
    store = await opened(sqlite_url)
    await Tree(store).add(*ending("zq-own" * 30, "zq-own" * 30))
    await store.close()
    assert on_disk(path).count(b"zq-own") == 30


@pytest.mark.parametrize(
    ("reply", "output"),
    [
        ("é\0😀" * 5000, "é\0😀" * 5000),
        (f"before {LONG} after", LONG),
        (f"{LONG} one", f"{LONG} two"),
        ("short", "short"),
        ("", ""),
    ],
    ids=["binary", "part", "another ending", "short", "empty"],
)
async def test_the_log_and_the_feed_give_the_bytes_that_were_stored(
    opened, sqlite_url, reply, output
):
    store = await opened(sqlite_url)
    tree, records = Tree(store), [*ending(reply, output), b"\xff", *ending(reply, output)]
    await store.commit(publishing(tree.next(tree.append(*records))))
    assert await tree.records() == records
    assert await store.records(tree.id, 2, 1, EVERYTHING) == [records[2]]
    feed = store.outbox.feed
    page = await feed.page(None, await feed.first(), 100)
    contents = await feed.contents([place for place, _ in page.entries], EVERYTHING)
    assert [content.record for content in contents] == records


async def test_a_copy_to_postgresql_has_whole_records(opened, sqlite_url, postgres_url):
    store = await opened(sqlite_url)
    tree = await Tree(store).add(*ending(LONG, LONG))
    await store.close()
    await copy_store(sqlite_url, postgres_url)
    tree.store = await opened(postgres_url)
    assert await tree.records() == ending(LONG, LONG)
