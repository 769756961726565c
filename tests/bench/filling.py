"""Fills a store quickly, with copies of a session that a real server wrote."""

import asyncio
import contextlib
import secrets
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
from turnkeep_server.base.limits import DAY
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
    return recording.turn, await _write_many(stack, count, recording.copy_into)


async def fill_delayed(stack, count):
    """Adds sessions, each with a turn that is to start in a day."""
    recording = Recording(Turn(), [])
    async with _recording_server(stack, recording.commits) as api:
        tomorrow = {"seconds": int(time.time()) + 86_400}
        await api.Start(task=recording.turn.message, start_time=tomorrow)
    await _write_many(stack, count, recording.copy_into)


async def add_schedules(stack, count):
    """Each is next due in a day."""

    def add(store):
        schedule = row(secrets.token_hex(8), store.now() + DAY)
        return store.schedules.writes.save(schedule, with_request=True)

    await _write_many(stack, count, add)


async def _write_many(stack, count, write_one):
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
