"""Fills a store quickly, with copies of a session that a real server wrote."""

import asyncio
import contextlib
import secrets
import sqlite3
import tempfile
import time
from dataclasses import dataclass, replace
from pathlib import Path

from structlog.testing import capture_logs

from tests.bench.script import TOOL, Turn
from tests.support.calls import tool
from tests.support.schedules import row
from tests.support.servers import InProcess, write_config
from turnkeep import v1
from turnkeep_server.base.limits import SECOND
from turnkeep_server.store.opening import open_store

WRITERS = 256


def with_tool():
    return v1.AgentConfig(client_tools=[tool(TOOL, timeout={"seconds": 86_400})])


@dataclass
class Recording:
    """One turn in a new session, and the commits that it took."""

    turn: Turn
    commits: list

    def squashed(self):
        """The same session in one commit."""
        appends = [append for commit in self.commits for append in commit.appends]
        records = [record for append in appends for record in append.records]
        append = replace(appends[-1], first_sequence=1, records=records, new=appends[0].new)
        last = self.commits[-1]
        commit = replace(last, head=replace(last.head, version=1), appends=[append])
        return Recording(self.turn, [commit])

    async def copy_into(self, store):
        """Gives the copy's session id."""
        old = self.commits[0].head.root_id
        new = old[:-16] + secrets.token_hex(8)  # As long as the old, so protobuf stays valid.
        ids = old.encode(), new.encode()
        for commit in self.commits:
            appends = [
                replace(
                    append,
                    session_id=new,
                    records=[record.replace(*ids) for record in append.records],
                    summary=append.summary.replace(*ids),
                )
                for append in commit.appends
            ]
            head = replace(commit.head, root_id=new, holder=commit.head.holder and store.replica)
            await store.commit(replace(commit, head=head, appends=appends))
        return new


@contextlib.asynccontextmanager
async def _recording_server(stack, commits):
    with capture_logs(), tempfile.TemporaryDirectory() as folder:
        server = InProcess(
            write_config(Path(folder, "turnkeep.toml"), ""),
            stack.environ,
            f"sqlite:///{folder}/recording.db",
            model=f"{stack.target.wire_format}:scripted",
        )
        try:
            await server.start()
            store, commit = server.parts.store, server.parts.store.commit
            store.commit = lambda made: commits.append(made) or commit(made)
            yield server.api
        finally:
            await server.close()


async def record(stack, waiting=False):
    """Runs a turn to its end or, if `waiting`, until it waits for a tool's result."""
    turn, commits = Turn("tool" if waiting else ""), []
    async with _recording_server(stack, commits) as api:
        result = await api.run(turn.message, config=with_tool() if waiting else None)
    assert result.pending_tool_calls if waiting else result.output == turn.reply, result
    return Recording(turn, commits)


@contextlib.asynccontextmanager
async def opened(stack):
    store = await open_store(stack.store_url, lease_seconds=10)
    try:
        yield store
    finally:
        await store.close()


async def fill(stack, count, waiting=False):
    """Adds sessions while no server is running. Gives their turn, and the id of one of them."""
    recording = (await record(stack, waiting)).squashed()
    return recording.turn, await write_many(stack, count, recording.copy_into)


async def fill_delayed(stack, count, turn=None, seconds=86_400):
    """Adds sessions, each with a turn that is to start so much later."""
    recording = Recording(turn or Turn(), [])
    async with _recording_server(stack, recording.commits) as api:
        start_time = {"seconds": int(time.time()) + seconds}
        await api.Start(task=recording.turn.message, start_time=start_time)
        recording = Recording(recording.turn, recording.commits[:1])
    await write_many(stack, count, recording.copy_into)


async def add_schedules(stack, count, turn=None, seconds=86_400):
    """Each is next due so much later. One statement copies the first, which is far quicker."""
    name = "0" * 16
    async with opened(stack) as store:
        first = row(name, store.now() + seconds * SECOND, task=(turn or Turn()).message)
        await store.schedules.writes.save(first, with_request=True)
    # The ids are all of one length, so that protobuf stays valid.
    before, _, after = first.summary.SerializeToString().partition(name.encode())
    if stack.postgres:
        table, new_id = "turnkeep.schedules", "lpad(n::text, 16, '0')"
        summary = f"'\\x{before.hex()}'::bytea || {new_id}::bytea || '\\x{after.hex()}'::bytea"
    else:
        table, new_id = "schedules", "format('%016d', n)"
        summary = f"CAST(x'{before.hex()}' || {new_id} || x'{after.hex()}' AS BLOB)"
    copy = f"""WITH RECURSIVE numbers (n) AS (
            VALUES (1) UNION ALL SELECT n + 1 FROM numbers WHERE n + 1 < {count})
        INSERT INTO {table} (owner, id, secret, version, wake_time, summary, request)
        SELECT owner, {new_id}, secret || n, version, wake_time, {summary}, request
        FROM {table}, numbers"""
    if stack.postgres:
        stack.postgres.sql(f"{copy}; ANALYZE {table}")
    else:
        with contextlib.closing(sqlite3.connect(stack.folder / "store.db")) as database, database:
            database.execute(copy)


async def write_many(stack, count, write_one):
    """Gives what the first write gave."""
    remaining = iter(range(count - 1))

    async def write(store):
        for _ in remaining:
            await write_one(store)

    async with opened(stack) as store:
        first = await write_one(store)
        await asyncio.gather(*(write(store) for _ in range(WRITERS)))
    if stack.postgres:
        stack.postgres.sql("VACUUM ANALYZE")  # Or autovacuum would do it during the measurement.
    return first
