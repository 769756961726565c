"""Looks at a store without writing to it, locking it or migrating it."""

import asyncio
import sqlite3
from contextlib import closing

from turnkeep_server.base.errors import SetupError
from turnkeep_server.checkup.finding import Finding
from turnkeep_server.store.migrations import migration_scripts
from turnkeep_server.store.postgres import startup
from turnkeep_server.store.postgres.address import parse_address
from turnkeep_server.store.sqlite import file


async def check_store(url: str) -> Finding:
    url = url.strip()
    try:
        if url.startswith("sqlite:"):
            return Finding("ok", "store", await asyncio.to_thread(_sqlite, url))
        if url.startswith(("postgres://", "postgresql://")):
            return Finding("ok", "store", await _postgres(url))
    except SetupError as error:
        return Finding("problem", "store", str(error))
    return Finding("problem", "store", "its URL must start with sqlite:/// or postgresql://")


def _sqlite(url: str) -> str:
    path, newest = file.path_of(url), len(migration_scripts(str(file.__package__)))
    try:
        file.check_place(path)
        if not path.exists() or not path.stat().st_size:
            return f"SQLite at {path}; {_schema(0, newest)}"
        file.check_content(path, newest)
        # With no WAL, an ordinary reader would make one.
        mode = "mode=ro" if path.with_name(f"{path.name}-wal").exists() else "immutable=1"
        with closing(file.connect(path, mode)) as db:
            (version,) = db.execute("PRAGMA user_version").fetchone()
            db.execute("SELECT 1 FROM sessions LIMIT 1").fetchall()
    except (sqlite3.Error, OSError) as error:
        raise file.cannot_open(path, error) from None
    return f"SQLite at {path}; {_schema(version, newest)}"


async def _postgres(url: str) -> str:
    address, newest = parse_address(url), len(migration_scripts(str(startup.__package__)))
    async with (
        startup.first_connection(address) as connection,
        asyncio.timeout(startup.CONNECT_SECONDS),
    ):
        await startup.check_server(connection)
        version, applied = await startup.stored_schema(connection, address)
        if version > newest:
            raise SetupError(f"it was written by a newer turnkeep (schema {version}); upgrade")
        has_routines = await startup.has_routines(connection, address)
        if applied >= newest and has_routines:
            await startup.check_rights(connection, address)
        elif not await connection.fetchval(
            """SELECT coalesce(has_schema_privilege(to_regnamespace(quote_ident($1)), 'CREATE'),
                has_database_privilege(current_database(), 'CREATE'))""",
            address.schema,
        ):
            raise SetupError(f"the PostgreSQL user lacks the right to CREATE {address.schema}")
    if address.direct:
        async with startup.first_connection(address.direct):
            pass
    if applied >= newest and not has_routines:
        return "PostgreSQL answers; a server will add this version's functions to its schema"
    return f"PostgreSQL answers; {_schema(applied, newest)}"


def _schema(version: int, newest: int) -> str:
    if version >= newest:
        return "its schema is up to date"
    if version:
        return f"a server will migrate its schema from {version} to {newest}"
    return "a server will make its schema"
