"""Finds the primary among a URL's hosts, and notices when another server takes its place."""

import asyncio
from collections.abc import Callable
from ssl import SSLCertVerificationError
from typing import Any

import asyncpg
import structlog

from turnkeep_server.base.redaction import Redactor
from turnkeep_server.store.postgres.address import Address, Host

Connection = Any  # asyncpg has no type annotations.
DRIVER_ERRORS = (
    OSError,
    asyncpg.PostgresError,
    asyncpg.InterfaceError,
    asyncpg.InternalClientError,
)
# While this stays the same, no commit has been undone. The server's start time tells more than its
# timeline would: a server that starts from a snapshot of the disk keeps the timeline.
IDENTITY = """SELECT concat(extract(epoch FROM pg_postmaster_start_time()), ' ', oid),
        current_setting('transaction_read_only')::boolean
    FROM pg_catalog.pg_database WHERE datname = current_database()"""


class NoPrimary(ConnectionError):
    """No host gave a connection that can write. The message is for the operator."""


class Connector:
    """A store's pools share one, so that they all talk to the same server."""

    def __init__(self, address: Address) -> None:
        self.address = address
        self.era = 0  # Connections from an earlier era are not to be used or believed.
        self._hosts = list(address.hosts)  # The one that failed last is last.
        self._identity: str | None = None
        self._on_history_changed: Callable[[], None] | None = None

    def listen(self, on_history_changed: Callable[[], None] | None) -> None:
        self._on_history_changed = on_history_changed

    async def connect(self, *, prepare: bool) -> Connection:
        """Behind a pooler, statements cannot be prepared."""
        causes: dict[Host, str] = {}
        for host in tuple(self._hosts):
            try:
                async with asyncio.timeout(self.address.connect_seconds):
                    return await self._connect_to(host, prepare)
            except (*DRIVER_ERRORS, ValueError, OverflowError) as error:
                causes[host] = cause_of(error, self.address)
                self._try_last(host)
            except asyncio.CancelledError:
                # A call's time limit may be shorter than a host's. The next call must get further.
                if not causes:
                    self._try_last(host)
                raise
        if len(causes) == 1:
            raise NoPrimary(*causes.values())
        numbered = enumerate(self.address.hosts, 1)
        raise NoPrimary("; ".join(f"host {number}: {causes[host]}" for number, host in numbered))

    def observe(self, identity: str) -> None:
        """Takes note of what the `IDENTITY` query gave."""
        before, self._identity = self._identity, identity
        if before not in (None, identity):
            structlog.get_logger().warning("PostgreSQL has restarted or failed over")
            self.start_over()
            if self._on_history_changed:
                self._on_history_changed()

    def start_over(self) -> None:
        """Gives up every connection made so far."""
        self.era += 1

    async def _connect_to(self, host: Host, prepare: bool) -> Connection:
        connection = await asyncpg.connect(
            self.address.dsn,
            host=host.name,
            port=host.port,
            password=self.address.password,
            timeout=None,
            target_session_attrs="any",  # The query below checks, and sees past a pooler.
            statement_cache_size=100 if prepare else 0,
        )
        try:
            identity, read_only = await connection.fetchrow(IDENTITY)
            if read_only:
                raise NoPrimary("the database is read-only; give the primary's address")
            self.observe(identity)
        except BaseException:
            connection.terminate()
            raise
        return connection

    def _try_last(self, host: Host) -> None:
        self._hosts.remove(host)
        self._hosts.append(host)


def cause_of(error: BaseException, address: Address) -> str:
    """A driver's error in one line, for the operator."""
    cause = str(error).partition("\n")[0] or "it did not answer in time"
    if isinstance(error, SSLCertVerificationError):
        cause += "; if it has a private authority, name that with sslrootcert=FILE"
    return Redactor([address.password or ""], shortest=1)(cause)
