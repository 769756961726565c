"""A few connections, with a time limit on every call. One that fails is never used again."""

import asyncio
from collections.abc import Awaitable, Callable
from typing import Any

import asyncpg

from turnkeep_server.store.failures import store_full, store_unavailable
from turnkeep_server.store.postgres.address import Address

Connection = Any  # asyncpg has no type annotations.
Row = Any
DRIVER_ERRORS = (
    OSError,
    asyncpg.PostgresError,
    asyncpg.InterfaceError,
    asyncpg.InternalClientError,
)
# Classes of SQLSTATE that say nothing against the call itself: a lost connection, a standby,
# a login, a deadlock, resources, a lock, a shutdown, the disk.
_PASSING = ("08", "25", "28", "3D", "40", "53", "55", "57", "58")


async def connect(address: Address, *, prepare: bool) -> Connection:
    """Behind a pooler, statements cannot be prepared."""
    return await asyncpg.connect(
        address.dsn, password=address.password, statement_cache_size=100 if prepare else 0
    )


def refusal_for(sqlstate: str) -> Exception | None:
    if sqlstate == "53100":
        return store_full()
    if sqlstate.startswith(_PASSING):
        return store_unavailable(f"PostgreSQL failed with SQLSTATE {sqlstate}")
    return None


class Pool:
    def __init__(
        self,
        address: Address,
        size: int,
        seconds: float,
        *,
        prepare: bool,
        set_up: Callable[[Connection], Awaitable[object]] | None = None,
    ) -> None:
        self._address = address
        self._seconds = seconds
        self._prepare = prepare
        self._set_up = set_up
        self._room = asyncio.Semaphore(size)
        self._idle: list[Connection] = []
        self._running: set[asyncio.Task[list[Row]]] = set()
        self._closed = False

    async def fetch(self, sql: str, *arguments: object, extra_seconds: float = 0) -> list[Row]:
        loop = asyncio.get_running_loop()
        try:
            async with asyncio.timeout(self._seconds):
                await self._room.acquire()
        except TimeoutError:
            raise store_unavailable("no connection to PostgreSQL came free in time") from None
        # A task of its own, so that a caller who is cancelled does not cost a connection.
        task = loop.create_task(self._run(self._address.qualify(sql), arguments, extra_seconds))
        self._running.add(task)
        task.add_done_callback(self._finished)
        return await asyncio.shield(task)

    async def close(self) -> None:
        self._closed = True
        if self._running:
            await asyncio.wait(self._running)
        self._drop_idle()

    def _finished(self, task: asyncio.Task[list[Row]]) -> None:
        self._running.discard(task)
        self._room.release()
        if not task.cancelled():
            task.exception()  # Its caller may have left.

    async def _run(self, sql: str, arguments: tuple[object, ...], extra: float) -> list[Row]:
        if self._closed:
            raise store_unavailable("it is closed")
        connection = None
        try:
            async with asyncio.timeout(self._seconds + extra):
                connection = self._take_idle()
                if connection is None:
                    connection = await connect(self._address, prepare=self._prepare)
                    if self._set_up:
                        await self._set_up(connection)
                rows: list[Row] = await connection.fetch(sql, *arguments)
        except BaseException as error:
            if connection is not None:
                connection.terminate()
            if isinstance(error, asyncpg.PostgresError):
                raise refusal_for(error.sqlstate or "08") or error from None
            if isinstance(error, DRIVER_ERRORS):
                self._drop_idle()  # They would each stall in their turn.
                raise store_unavailable("PostgreSQL does not answer") from None
            raise
        self._idle.append(connection)
        return rows

    def _take_idle(self) -> Connection | None:
        while self._idle:
            if not (connection := self._idle.pop()).is_closed():
                return connection
        return None

    def _drop_idle(self) -> None:
        while self._idle:
            self._idle.pop().terminate()
