"""Checks the database, and brings the store's schema up to date.

A server refuses a schema whose version is above the number of migrations that it knows. A migration
that starts with `_IGNORABLE` leaves the version alone, so older servers go on working and starting.
"""

import asyncio
from collections.abc import AsyncIterator
from contextlib import AbstractAsyncContextManager, asynccontextmanager, suppress
from typing import NamedTuple

import asyncpg

from turnkeep_server.base.errors import SetupError
from turnkeep_server.store.migrations import migration_scripts
from turnkeep_server.store.postgres.address import Address
from turnkeep_server.store.postgres.connector import DRIVER_ERRORS, Connection, Connector, cause_of
from turnkeep_server.store.postgres.routines import routines_prefix, routines_script

CONNECT_SECONDS = 15
_MIGRATE_SECONDS = 600
_OLDEST_POSTGRESQL = 13
_MIGRATION_LOCK = int.from_bytes(b"turnkeep")
_LOCK_ATTEMPTS = 20
_IGNORABLE = "-- Older servers may ignore this."
# A schema from before the fourth migration has no such column.
_APPLIED = """(SELECT greatest(version, (to_jsonb(s)->>'applied')::integer)
    FROM $schema.turnkeep_schema AS s)"""
_HAS_VERSION = """EXISTS (SELECT FROM pg_catalog.pg_tables
    WHERE schemaname = '{}' AND tablename = 'turnkeep_schema')"""
_HAS_ROUTINES = """EXISTS (SELECT FROM pg_catalog.pg_proc
    JOIN pg_catalog.pg_namespace AS n ON n.oid = pronamespace
    WHERE nspname = '{}' AND proname = '{}clock')"""


class Schema(NamedTuple):
    version: int  # How many migrations a server must know.
    applied: int  # How many have run.


def first_connection(address: Address) -> AbstractAsyncContextManager[Connection]:
    """For a command that needs only one."""
    return checked_connection(Connector(address))


@asynccontextmanager
async def checked_connection(connector: Connector) -> AsyncIterator[Connection]:
    """Whatever goes wrong on this connection is a `SetupError`."""
    connection = None
    try:
        connection = await connector.connect(prepare=False)
        yield connection
    except (*DRIVER_ERRORS, ValueError, OverflowError) as error:
        action = "connect to PostgreSQL" if connection is None else "use the PostgreSQL store"
        raise SetupError(f"cannot {action}: {cause_of(error, connector.address)}") from None
    finally:
        if connection is not None:
            connection.terminate()


async def is_pooled(connection: Connection) -> bool:
    """A pooler makes up the process id that it gives at login."""
    pid = await connection.fetchval("SELECT pg_backend_pid()", timeout=CONNECT_SECONDS)
    return bool(pid != connection.get_server_pid())


async def prepare_schema(connection: Connection, address: Address) -> None:
    scripts = migration_scripts(__package__)
    async with asyncio.timeout(_MIGRATE_SECONDS):
        await check_server(connection)
        version, applied = await stored_schema(connection, address)
        if applied < len(scripts) or (
            version <= len(scripts) and not await has_routines(connection, address)
        ):
            await _migrate(connection, address, scripts)
            version, _ = await stored_schema(connection, address)
        if version > len(scripts):
            raise SetupError(
                f"the PostgreSQL store was written by a newer turnkeep (schema {version}, and "
                f"this one knows up to {len(scripts)}); upgrade turnkeep"
            )
        await check_rights(connection, address)


async def check_server(connection: Connection) -> None:
    version, encoding, isolation = await connection.fetchrow(
        """SELECT current_setting('server_version_num')::int, current_setting('server_encoding'),
            current_setting('transaction_isolation')""",
        timeout=CONNECT_SECONDS,
    )
    if version < _OLDEST_POSTGRESQL * 10_000:
        raise SetupError(f"the store needs PostgreSQL {_OLDEST_POSTGRESQL} or later")
    if encoding != "UTF8":
        raise SetupError(f"the PostgreSQL database is in {encoding}; make one with ENCODING UTF8")
    if isolation != "read committed":
        raise SetupError(
            f"the PostgreSQL user's transactions are {isolation}; run: ALTER ROLE CURRENT_USER "
            "SET default_transaction_isolation = 'read committed'"
        )


async def stored_schema(connection: Connection, address: Address) -> Schema:
    if not await connection.fetchval("SELECT " + _HAS_VERSION.format(address.schema)):
        return Schema(0, 0)
    query = address.qualify(f"SELECT version, {_APPLIED} FROM $schema.turnkeep_schema")
    return Schema(*await connection.fetchrow(query))


async def has_routines(connection: Connection, address: Address) -> bool:
    """Whether this release's are there. They are installed all together."""
    query = "SELECT " + _HAS_ROUTINES.format(address.schema, routines_prefix())
    return bool(await connection.fetchval(query))


async def _migrate(connection: Connection, address: Address, scripts: list[str]) -> None:
    migration = address.qualify(_migration(address.schema, scripts))
    try:
        for _ in range(_LOCK_ATTEMPTS - 1):
            with suppress(asyncpg.LockNotAvailableError):
                await connection.execute(migration)
                return
            await asyncio.sleep(0.5)  # The running servers' queries, which it held up, go first.
        await connection.execute(migration)
    except asyncpg.InsufficientPrivilegeError as error:
        raise SetupError(
            f"cannot make or upgrade the PostgreSQL store's schema: {cause_of(error, address)}; "
            "start one server as a user that owns the schema and its tables, or may create them"
        ) from None


def _migration(schema: str, scripts: list[str]) -> str:
    """One statement, so that a replica that freezes cannot be holding the lock."""
    steps = "".join(
        f"""IF {_APPLIED} < {number} THEN
            {script}
            UPDATE $schema.turnkeep_schema
            SET {"applied" if script.startswith(_IGNORABLE) else "version"} = {number};
        END IF;"""
        for number, script in enumerate(scripts, 1)
    )
    return f"""DO $migration$ BEGIN
        PERFORM pg_advisory_xact_lock({_MIGRATION_LOCK});
        SET LOCAL lock_timeout = '2s';
        IF NOT EXISTS (SELECT FROM pg_catalog.pg_namespace WHERE nspname = '{schema}') THEN
            CREATE SCHEMA $schema;
        END IF;
        IF NOT {_HAS_VERSION.format(schema)} THEN
            CREATE TABLE $schema.turnkeep_schema AS SELECT 0 AS version;
        END IF;
        -- A table that is published for logical replication cannot be updated without a key.
        IF NOT EXISTS (SELECT FROM pg_catalog.pg_index
            WHERE indrelid = '$schema.turnkeep_schema'::regclass AND indisprimary) THEN
            ALTER TABLE $schema.turnkeep_schema ADD PRIMARY KEY (version);
        END IF;
        {steps}
        IF NOT {_HAS_ROUTINES.format(schema, routines_prefix())} THEN
            {routines_script()}
        END IF;
    END $migration$"""


_TABLES = (
    "trees",
    "sessions",
    "labels",
    "records",
    "blobs",
    "receipts",
    "calls",
    "tallies",
    "drafts",
    "turns",
    "feed",
    "deliveries",
    "memories",
    "erasures",
    "erased_sessions",
    "user_tokens",
    "schedules",
    "agents",
    "agent_versions",
    "session_words",
    "usage",
)


async def check_rights(connection: Connection, address: Address) -> None:
    lacking = await connection.fetchrow(
        """SELECT needed, name
        FROM unnest($2::text[]) AS name,
            unnest('{SELECT,INSERT,UPDATE,DELETE}'::text[]) AS needed
        WHERE NOT has_table_privilege(format('%I.%I', $1::text, name), needed)""",
        address.schema,
        _TABLES,
    )
    if lacking:
        raise SetupError(
            f"the PostgreSQL user lacks the right to {lacking[0]} on {address.schema}.{lacking[1]}"
        )
