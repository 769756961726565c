"""Copies a SQLite store into PostgreSQL."""

import hashlib
import sqlite3
from collections.abc import Iterable, Iterator, Mapping
from contextlib import ExitStack
from dataclasses import dataclass, field

from turnkeep_server.base.errors import SetupError
from turnkeep_server.store import usage
from turnkeep_server.store.postgres.address import Address, parse_address
from turnkeep_server.store.postgres.connector import Connection
from turnkeep_server.store.postgres.startup import first_connection, prepare_schema
from turnkeep_server.store.sqlite import file, releases


@dataclass(frozen=True, slots=True)
class CopyReport:
    """What was copied, read back and found equal."""

    rows: Mapping[str, int]  # By table.

    @property
    def sessions(self) -> int:
        return self.rows["sessions"]

    @property
    def records(self) -> int:
        return self.rows["records"]


@dataclass(frozen=True, slots=True)
class Table:
    name: str
    key: str  # The order in which both sides are read.
    columns: str  # As PostgreSQL names them.
    in_sqlite: Mapping[str, str] = field(default_factory=dict)  # Those that SQLite holds otherwise.
    sqlite_key: str = ""
    sqlite_view: str = ""


TABLES = (
    Table(
        "trees",
        "root_id",
        "root_id owner version generation holder crashes format home wake_time is_low_priority",
    ),
    Table(
        "sessions",
        "position",
        "position id root_id parent_id owner session_key last_sequence state state_time "
        "has_pending_approvals config_sequence summary indexed_sequence user_id "
        "searched_sequence agent_id create_time",
    ),
    Table(
        "turns",
        "session, sequence",
        "session sequence create_time start_time state reason owner opening ending retried_by",
    ),
    Table("labels", "session, key", "session key value owner"),
    Table(
        "records",
        "session, sequence",
        "session sequence data",
        {"session": "id >> 32", "sequence": "id & 0xffffffff"},
        sqlite_key="id",
        sqlite_view="whole_records",
    ),
    Table("blobs", "session, id", "session id data"),
    Table(
        "receipts",
        "owner, request_id",
        "owner request_id digest session_id turn_id root release_time",
    ),
    Table(
        "calls", "place", "place call_id root_id session_id owner queue worker_id taken beat_time"
    ),
    Table("user_tokens", "digest", "digest owner user_id expire_time data"),
    Table("agents", "owner, id", "owner id revision current_version last_version"),
    Table("agent_versions", "owner, id, version", "owner id version summary data"),
    Table("tallies", "name, owner", "name owner total"),
    Table(
        "feed",
        "position",
        "id position stamp owner session_id turn_id sequence kind time label_digests",
        {"id": "position"},
    ),
    Table(
        "deliveries",
        "place",
        "place id webhook owner session_id turn_id sequence kind time since wake_time is_sending "
        "has_failed attempts last_error body",
    ),
    Table(
        "schedules", "place", "place owner id secret version wake_time firing_time summary request"
    ),
    Table("memories", "place", "place owner user_id id salt session_id create_time text terms"),
    Table("erasures", "id", "id owner user_id wake_time"),
    Table("erased_sessions", "erasure, session_id", "erasure session_id"),
    Table("session_words", "session", "session terms"),
    Table("usage", "id", f"id {usage.COLUMNS}", {"id": "rowid"}, sqlite_key="rowid"),
)
_BOOLEANS = {"has_pending_approvals", "taken", "is_low_priority", "is_sending", "has_failed"}
_BINARY = {"salt", "summary", "value", "data", "digest", "opening", "ending", "request"}


async def copy_store(source_url: str, target_url: str) -> CopyReport:
    """Copies everything or, raising `SetupError`, nothing. The target must hold no sessions."""
    source_url, target_url = source_url.strip(), target_url.strip()
    if not source_url.startswith("sqlite:") or not target_url.startswith("postgres"):
        raise SetupError("a store is copied from a sqlite:/// URL to a postgresql:// URL")
    path, address = file.path_of(source_url), parse_address(target_url)
    if not path.exists():
        raise SetupError(f"there is no store at {path}")
    try:
        with ExitStack() as resources:
            source = file.open_for_writing(path, resources)
            _finish_releases(source)
            async with first_connection(address) as target:
                await prepare_schema(target, address)
                return await _copy(source, target, address)
    except (sqlite3.Error, OSError) as error:
        raise file.cannot_open(path, error) from None


def _finish_releases(source: sqlite3.Connection) -> None:
    """A crash may have left part of a released session, which must not be copied."""
    progress: releases.Progress | None = releases.Progress()
    while progress is not None:
        source.execute("BEGIN IMMEDIATE")
        progress = releases.erase_piece(source, file.WAL_BYTES, progress)
        source.execute("COMMIT")


async def _copy(source: sqlite3.Connection, target: Connection, address: Address) -> CopyReport:
    """Unless this reaches COMMIT, closing the connection undoes it."""
    names = ", ".join(f"$schema.{table.name}" for table in TABLES)
    source.execute("BEGIN")
    transaction = target.transaction()
    await transaction.start()
    await target.execute(
        address.qualify(f"""
            SET LOCAL synchronous_commit = on;
            SET LOCAL statement_timeout = 0;
            SET LOCAL lock_timeout = '5s';
            SET LOCAL idle_in_transaction_session_timeout = '60s';
            LOCK {names} IN EXCLUSIVE MODE;
            -- A new feed has one row, which only marks its start. The source has its own.
            DELETE FROM $schema.feed WHERE owner = ''""")
    )
    for table in TABLES:
        if await target.fetchval(address.qualify(f"SELECT 1 FROM $schema.{table.name} LIMIT 1")):
            raise SetupError(
                "the PostgreSQL store is not empty; copy into a new database or ?schema=NAME"
            )
    rows = {table.name: await _copy_table(source, target, address, table) for table in TABLES}
    # Positions of released sessions stay used.
    [(position, place, entry, delivery, schedule, memory, used)] = source.execute(
        """SELECT (SELECT seq FROM sqlite_sequence WHERE name = 'sessions'),
            (SELECT max(place) FROM calls), (SELECT max(position) FROM feed),
            (SELECT max(place) FROM deliveries), (SELECT max(place) FROM schedules),
            (SELECT max(place) FROM memories), (SELECT max(rowid) FROM usage)"""
    ).fetchall()
    await target.execute(
        address.qualify(f"""
            ALTER TABLE $schema.sessions ALTER position RESTART WITH {(position or 0) + 1:d};
            ALTER TABLE $schema.calls ALTER place RESTART WITH {(place or 0) + 1:d};
            ALTER TABLE $schema.feed ALTER id RESTART WITH {entry + 1:d};
            ALTER TABLE $schema.deliveries ALTER place RESTART WITH {(delivery or 0) + 1:d};
            ALTER TABLE $schema.schedules ALTER place RESTART WITH {(schedule or 0) + 1:d};
            ALTER TABLE $schema.memories ALTER place RESTART WITH {(memory or 0) + 1:d};
            ALTER TABLE $schema.usage ALTER id RESTART WITH {(used or 0) + 1:d};
            ANALYZE {names}""")
    )
    await transaction.commit()
    return CopyReport(rows)


async def _copy_table(
    source: sqlite3.Connection, target: Connection, address: Address, table: Table
) -> int:
    columns = table.columns.split()
    sent, stored = _Digest(), _Digest()

    def rows() -> Iterator[list[object]]:
        selected = ", ".join(table.in_sqlite.get(name, name) for name in columns)
        name, key = table.sqlite_view or table.name, table.sqlite_key or table.key
        for found in source.execute(f"SELECT {selected} FROM {name} ORDER BY {key}"):
            row = [bool(v) if c in _BOOLEANS else v for c, v in zip(columns, found, strict=True)]
            sent.add(hashlib.sha256(v).digest() if isinstance(v, bytes) else v for v in row)
            yield row

    await target.copy_records_to_table(
        table.name, schema_name=address.schema, columns=columns, records=rows()
    )
    # The database hashes the large values, so that a page of rows is small whatever they hold.
    hashed = ", ".join(f"sha256({name})" if name in _BINARY else name for name in columns)
    query = f"SELECT {hashed} FROM $schema.{table.name} ORDER BY {table.key}"
    await target.execute(address.qualify(f"DECLARE copied NO SCROLL CURSOR FOR {query}"))
    while page := await target.fetch("FETCH 1000 FROM copied"):
        for row in page:
            stored.add(row)
    await target.execute("CLOSE copied")
    if sent.value() != stored.value():
        raise SetupError(f"the copy of {table.name} differs from the original; nothing was kept")
    return sent.rows


class _Digest:
    def __init__(self) -> None:
        self.rows = 0
        self._hash = hashlib.sha256()

    def add(self, row: Iterable[object]) -> None:
        self.rows += 1
        self._hash.update(repr(tuple(row)).encode())

    def value(self) -> bytes:
        return self._hash.digest()
