"""The `Store` on PostgreSQL. The writes themselves are procedures, in `routines`."""

import secrets
from collections.abc import Callable, Collection, Mapping, Sequence

import msgspec
import structlog

from turnkeep import v1
from turnkeep_server.base.limits import SECOND, SUSPECT_CRASHES
from turnkeep_server.core.log.head import Head
from turnkeep_server.core.log.records import FORMAT
from turnkeep_server.core.rules.workers import QueuedCall
from turnkeep_server.store import turn_listing
from turnkeep_server.store.agents import AgentTable
from turnkeep_server.store.erasures import ErasureTable
from turnkeep_server.store.postgres import commits
from turnkeep_server.store.postgres.address import parse_address
from turnkeep_server.store.postgres.agents import PostgresAgentWrites
from turnkeep_server.store.postgres.clock import Clock, ticks
from turnkeep_server.store.postgres.cluster import PostgresCluster
from turnkeep_server.store.postgres.connector import Connection, Connector
from turnkeep_server.store.postgres.erasures import PostgresErasureWrites
from turnkeep_server.store.postgres.listing import listing_query
from turnkeep_server.store.postgres.memories import postgres_memories
from turnkeep_server.store.postgres.notices import Announcer, Hearer
from turnkeep_server.store.postgres.outbox import postgres_outbox
from turnkeep_server.store.postgres.pool import Pool
from turnkeep_server.store.postgres.schedules import PostgresScheduleWrites
from turnkeep_server.store.postgres.search import PostgresSearchIndex
from turnkeep_server.store.postgres.startup import checked_connection, is_pooled, prepare_schema
from turnkeep_server.store.postgres.usage import postgres_usage
from turnkeep_server.store.postgres.users import PostgresUserWrites
from turnkeep_server.store.rows import (
    ANY_TREE,
    ClaimRules,
    Commit,
    IndexedLog,
    ListedSession,
    Receipt,
    SessionQuery,
    TurnPlace,
    TurnQuery,
    WakeTimes,
)
from turnkeep_server.store.schedules import ScheduleTable
from turnkeep_server.store.search import SearchTable
from turnkeep_server.store.store import Conflict
from turnkeep_server.store.users import Users

_CONNECTIONS = 4
_SOON = 3 * SECOND
_BULK_SECONDS = 15  # More time for a call whose size has no small bound.
_LONGEST_VALUE = 1 << 30


async def open_postgres(url: str, lease_seconds: float) -> "PostgresStore":
    address = parse_address(url)
    connector, direct = Connector(address), Connector(address.direct) if address.direct else None
    if direct:
        async with checked_connection(direct):
            pass
    clock = Clock()
    async with checked_connection(connector) as connection:
        pooled = await is_pooled(connection)
        await prepare_schema(connection, address)
        asked = ticks()
        clock.observe(asked, await connection.fetchval(address.qualify("SELECT $routine.clock()")))
    store = PostgresStore(connector, direct, lease_seconds, clock, pooled)
    if store.cluster.hearer:
        await store.cluster.hearer.start()
    else:
        structlog.get_logger().warning(
            "PostgreSQL is behind a pooler, so this replica hears of the others only by polling; "
            "add listen_url=<a direct URL, percent-encoded> to the store's URL"
        )
    return store


async def _plan_each_query(connection: Connection) -> None:
    """The best index for a listing depends on the values that it asks for."""
    await connection.execute("SET plan_cache_mode = force_custom_plan")


class PostgresStore:
    def __init__(
        self,
        connector: Connector,
        direct: Connector | None,
        lease_seconds: float,
        clock: Clock,
        pooled: bool,
    ) -> None:
        schema = connector.address.schema
        self.replica = secrets.token_hex(8)
        self._last_owners = {False: "", True: ""}  # By `is_low_priority`.
        seconds = min(max(lease_seconds / 2, 2), 10)
        prepare = not pooled
        set_up = None if pooled else _plan_each_query
        self._pool = Pool(connector, _CONNECTIONS, seconds, prepare=prepare, set_up=set_up)
        self._announcer = Announcer(self._pool, schema, self.replica)
        direct = direct or (None if pooled else connector)
        self.cluster = PostgresCluster(
            self.replica,
            lease_seconds,
            clock,
            connector,
            pooled,
            self._pool,
            # Short enough to try again on a new connection before the lease ends.
            Pool(connector, 1, min(max(lease_seconds / 4, 1), 10), prepare=prepare),
            self._announcer,
            Hearer(direct, schema, self.replica, seconds) if direct else None,
        )
        self._lease = self.cluster.lease
        self.outbox = postgres_outbox(self._pool, self._lease)
        self.agents = AgentTable(self._pool.fetch, PostgresAgentWrites(self._pool, self._lease))
        self.users = Users(self._pool.fetch, PostgresUserWrites(self._pool, self._lease))
        writes = PostgresScheduleWrites(self._pool, self._lease)
        self.schedules = ScheduleTable(self._pool.fetch, writes)
        self.memories = postgres_memories(self._pool, self._lease)
        erasing = PostgresErasureWrites(self._pool, self._lease)
        self.erasures = ErasureTable(self._pool.fetch, erasing)
        self.usage = postgres_usage(self._pool, self._lease)
        self.search = SearchTable(self._pool.fetch, PostgresSearchIndex(self._pool, self._lease))
        self._committer = commits.Committer(
            Pool(connector, commits.CONNECTIONS, seconds, prepare=prepare),
            self._lease,
            self.replica,
        )

    def now(self) -> int:
        return self.cluster.clock.now()

    def watch_disk(self, on_change: Callable[[bool], None]) -> None:
        """The database's disk cannot be seen from here."""

    async def commit(self, commit: Commit) -> None:
        await self._committer.submit(commit)
        self._announcer.announce("trees", (commit.head.root_id,))
        wake_time = None if commit.head.holder else commit.wake_time
        if wake_time is not None and wake_time < self.now() + _SOON:
            self._announcer.announce("work")
        if any(not call.taken for call in commit.queued_calls or ()):
            self._announcer.announce("calls")

    async def head(self, session_id: str) -> Head | None:
        rows = await self._pool.fetch(
            """SELECT t.root_id, t.owner, version, generation, holder, crashes, format, home,
                is_low_priority, s.id, s.last_sequence
            FROM $schema.trees AS t, LATERAL (
                SELECT position, id, last_sequence FROM $schema.sessions WHERE id = t.root_id
                UNION ALL SELECT position, id, last_sequence FROM $schema.sessions
                WHERE root_id = t.root_id AND parent_id <> '' AND id <> t.root_id) AS s
            WHERE t.root_id = (SELECT root_id FROM $schema.sessions WHERE id = $1)
            ORDER BY s.position""",
            session_id,
        )
        if not rows:
            return None
        head = Head(*rows[0][:9])
        head.sequences = {row[9]: row[10] for row in rows}
        return head

    async def records(self, session_id: str, after: int, limit: int, max_bytes: int) -> list[bytes]:
        rows = await self._pool.fetch(
            """SELECT data FROM (
                SELECT sequence, data, sum(length(data)) OVER (ORDER BY sequence) AS so_far
                FROM $schema.records
                WHERE session = (SELECT position FROM $schema.sessions WHERE id = $1)
                    AND sequence > $2 AND sequence <= $3
            ) AS found WHERE so_far <= $4 OR sequence - 1 = $2 ORDER BY sequence""",
            session_id,
            after,
            min(after + limit, 1 << 62),
            max_bytes,
        )
        return [data for (data,) in rows]

    async def blob(
        self, session_id: str, blob_id: str, offset: int = 0, size: int | None = None
    ) -> bytes | None:
        rows = await self._pool.fetch(
            """SELECT substr(data, $3, $4) FROM $schema.blobs
            WHERE session = (SELECT position FROM $schema.sessions WHERE id = $1) AND id = $2""",
            session_id,
            blob_id,
            min(offset, _LONGEST_VALUE - 2) + 1,
            _LONGEST_VALUE if size is None else min(size, _LONGEST_VALUE),
            extra_seconds=_BULK_SECONDS if size is None else 0,
        )
        return rows[0][0] if rows else None

    async def blob_size(self, session_id: str, blob_id: str) -> int | None:
        rows = await self._pool.fetch(
            """SELECT length(data) FROM $schema.blobs
            WHERE session = (SELECT position FROM $schema.sessions WHERE id = $1) AND id = $2""",
            session_id,
            blob_id,
        )
        return rows[0][0] if rows else None

    async def session_for_key(self, owner: str, session_key: str) -> str | None:
        query = "SELECT id FROM $schema.sessions WHERE owner = $1 AND session_key = $2"
        rows = await self._pool.fetch(query, owner, session_key)
        return rows[0][0] if rows else None

    async def receipt(self, owner: str, request_id: str) -> Receipt | None:
        rows = await self._pool.fetch(
            """SELECT request_id, digest, session_id, turn_id, root = 0 FROM $schema.receipts
            WHERE owner = $1 AND request_id = $2""",
            owner,
            request_id,
        )
        return Receipt(*rows[0]) if rows else None

    async def sessions(self, query: SessionQuery) -> tuple[list[ListedSession], bool]:
        sql, values = listing_query(query)
        rows = await self._pool.fetch(sql, *values)
        page = [ListedSession(*row) for row in rows if row[1] is not None]
        return page, len(page) < len(rows)

    async def turns(self, query: TurnQuery) -> tuple[list[v1.TurnSummary], TurnPlace | None]:
        return await turn_listing.list_turns(self._pool.fetch, query)

    async def unindexed_logs(self, before: int | None, limit: int) -> list[tuple[int, str]]:
        return await turn_listing.unindexed_logs(self._pool.fetch, before, limit)

    async def index_logs(self, logs: Sequence[IndexedLog]) -> None:
        call, encoded = "CALL $routine.index_logs($1, $2)", msgspec.json.encode(logs).decode()
        await self._pool.fetch(call, self._lease, encoded, extra_seconds=_BULK_SECONDS)

    async def release(self, root_id: str, version: int, tallies: Mapping[str, int]) -> None:
        call, added = (
            "CALL $routine.release($1, $2, $3, $4, NULL)",
            msgspec.json.encode(tallies).decode(),
        )
        [(released,)] = await self._pool.fetch(
            call,
            self._lease,
            root_id,
            version,
            added,
            extra_seconds=_BULK_SECONDS,
            era=self._pool.era,
        )
        if not released:
            raise Conflict
        self._announcer.announce("trees", (root_id,))

    async def forget_receipts(self, released_before: int) -> None:
        call = "CALL $routine.forget_receipts($1, $2, NULL)"
        more = True
        while more:
            [(more,)] = await self._pool.fetch(call, self._lease, released_before)

    async def claim(
        self,
        limit: int,
        *,
        suspects: bool = False,
        rules: ClaimRules = ANY_TREE,
        low_limit: int | None = None,
    ) -> list[Head]:
        low = limit if low_limit is None else min(low_limit, limit)
        rounds = [
            {"low": is_low, "limit": most, "last_owner": self._last_owners[is_low], "rules": its}
            for is_low, most, its in ((False, limit, rules), (True, low, rules.for_low_priority()))
        ]
        [(claimed,)] = await self._pool.fetch(
            "CALL $routine.claim($1, $2, $3, $4, $5, $6, NULL)",
            *(self._lease, self.replica, suspects, SUSPECT_CRASHES, FORMAT),
            msgspec.json.encode(rounds[:1] if suspects else rounds).decode(),
        )
        heads = [Head(*fields) for fields in msgspec.json.decode(claimed)]
        if heads:
            self._announcer.announce("trees", [head.root_id for head in heads])
            if not suspects:
                self._last_owners |= {head.is_low_priority: head.owner for head in heads}
        return heads

    async def wake_times(self) -> WakeTimes:
        query = """SELECT $routine.next_wake_time($1, $2), $routine.next_schedule_time(),
            (SELECT min(wake_time) FROM $schema.erasures)"""
        return WakeTimes(*(await self._pool.fetch(query, SUSPECT_CRASHES, FORMAT))[0])

    async def occupancy(self, owner: str, *, is_low_priority: bool = False) -> tuple[int, bool]:
        [(held, due)] = await self._pool.fetch(
            """SELECT (SELECT count(*) FROM $schema.trees WHERE holder <> '' AND owner = $1),
                EXISTS (SELECT FROM $schema.trees WHERE due_time IS NOT NULL AND owner = $1
                    AND is_low_priority IN (false, $4)
                    AND crashes < $2 AND format <= $3 AND home = '')""",
            *(owner, SUSPECT_CRASHES, FORMAT, is_low_priority),
        )
        return held, due

    async def tally(self, name: str, owner: str | None) -> int:
        query, values = (
            "SELECT coalesce(sum(total), 0) FROM $schema.tallies WHERE name = $1",
            [name],
        )
        if owner is not None:
            query, values = f"{query} AND owner = $2", [name, owner]
        return int((await self._pool.fetch(query, *values))[0][0])

    async def owners(self) -> list[str]:
        rows = await self._pool.fetch("""
            WITH RECURSIVE found (name) AS (
                SELECT min(owner) FROM $schema.sessions UNION ALL
                SELECT (SELECT min(owner) FROM $schema.sessions WHERE owner > name) FROM found
                WHERE name IS NOT NULL)
            SELECT name FROM found WHERE name IS NOT NULL""")
        return [name for (name,) in rows]

    async def hand_back(self, root_ids: Collection[str]) -> None:
        if ids := list(root_ids):
            call = "CALL $routine.hand_back($1, $2, $3)"
            await self._pool.fetch(call, self._lease, self.replica, ids)
            self._announcer.announce("trees", ids)
            self._announcer.announce("work")

    async def waiting_calls(
        self, owner: str, queue: str, worker_ids: Collection[str], limit: int
    ) -> list[QueuedCall]:
        rows = await self._pool.fetch(
            """SELECT call_id, session_id, queue, worker_id, taken
            FROM unnest($3::text[]) AS worker, LATERAL (
                SELECT * FROM $schema.calls
                WHERE owner = $1 AND queue = $2 AND NOT taken AND worker_id = worker
                ORDER BY place LIMIT $4) AS oldest
            ORDER BY place LIMIT $4""",
            owner,
            queue,
            list({"", *worker_ids}),
            limit,
        )
        return [QueuedCall(*row) for row in rows]

    async def note_heartbeat(self, call_id: str) -> None:
        await self._pool.fetch("CALL $routine.heartbeat($1, $2)", self._lease, call_id)

    async def heartbeats(self, root_id: str) -> Mapping[str, int]:
        rows = await self._pool.fetch(
            """SELECT call_id, CASE WHEN taken THEN beat_time WHEN worker_id <> '' THEN (
                SELECT max(beat_time) FROM $schema.calls AS other WHERE other.owner = c.owner
                    AND other.queue = c.queue AND other.taken AND other.worker_id = c.worker_id
            ) END FROM $schema.calls AS c WHERE root_id = $1""",
            root_id,
        )
        return {call_id: time for call_id, time in rows if time is not None}

    async def close(self) -> None:
        await self._committer.close()
        await self.cluster.close()
