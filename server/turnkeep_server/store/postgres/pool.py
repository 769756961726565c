"""A few connections, with a time limit on every call. One that fails is never used again."""

import asyncio
from collections.abc import Awaitable, Callable
from typing import Any

import asyncpg

from turnkeep_server.base.errors import Refusal
from turnkeep_server.store.failures import store_full, store_unavailable
from turnkeep_server.store.postgres.connector import DRIVER_ERRORS, Connection, Connector, cause_of

Row = Any
_DISK_FULL = "53100"
_READ_ONLY = "25006"
# Classes of SQLSTATE that say nothing against the call itself: a lost connection, a standby,
# a login, a deadlock, resources, a lock, a shutdown, the disk.
_PASSING = ("08", "25", "28", "3D", "40", "53", "55", "57", "58")


def refusal_for(sqlstate: str, message: str) -> Refusal | None:
    """None if the call itself is at fault. The database's message is for the operator alone."""
    if sqlstate == _DISK_FULL:
        return _detailed(store_full(), message)
    if sqlstate.startswith(_PASSING):
        return _detailed(store_unavailable(f"PostgreSQL failed with SQLSTATE {sqlstate}"), message)
    return None


def _detailed(refusal: Refusal, detail: str) -> Refusal:
    refusal.detail = detail
    return refusal


class Pool:
    def __init__(
        self,
        connector: Connector,
        size: int,
        seconds: float,
        *,
        prepare: bool,
        set_up: Callable[[Connection], Awaitable[object]] | None = None,
    ) -> None:
        self._connector = connector
        self._seconds = seconds
        self._prepare = prepare
        self._set_up = set_up
        self._room = asyncio.Semaphore(size)
        self._idle: list[Connection] = []
        self._idle_era = connector.era
        self._running: set[asyncio.Task[list[Row]]] = set()
        self._closed = False

    @property
    def era(self) -> int:
        return self._connector.era

    async def fetch(
        self, sql: str, *arguments: object, extra_seconds: float = 0, era: int | None = None
    ) -> list[Row]:
        """A write that rests on earlier reads gives their `era`, and is not sent in a later one."""
        loop = asyncio.get_running_loop()
        try:
            async with asyncio.timeout(self._seconds):
                await self._room.acquire()
        except TimeoutError:
            raise store_unavailable("no connection to PostgreSQL came free in time") from None
        # A task of its own, so that a caller who is cancelled does not cost a connection.
        sql = self._connector.address.qualify(sql)
        task = loop.create_task(self._run(sql, arguments, extra_seconds, era))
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

    async def _run(
        self, sql: str, arguments: tuple[object, ...], extra: float, era: int | None
    ) -> list[Row]:
        if self._closed:
            raise store_unavailable("it is closed")
        connection = None
        try:
            async with asyncio.timeout(self._seconds + extra):
                idle = self._take_idle()
                connection = idle or await self._connector.connect(prepare=self._prepare)
                era = self.era if era is None else era
                self._require_era(era)
                if self._set_up and not idle:
                    await self._set_up(connection)
                rows: list[Row] = await connection.fetch(sql, *arguments)
            self._require_era(era)
        except BaseException as error:
            if connection is not None:
                connection.terminate()
            if isinstance(error, DRIVER_ERRORS):
                raise self._failure(error) from None
            raise
        self._drop_outdated()
        self._idle.append(connection)
        return rows

    def _require_era(self, era: int) -> None:
        if era != self.era:
            raise store_unavailable("PostgreSQL restarted or failed over during the call")

    def _failure(self, error: Exception) -> Exception:
        cause = cause_of(error, self._connector.address)
        if not isinstance(error, asyncpg.PostgresError):
            self._drop_idle()  # They would each stall in their turn.
            return _detailed(store_unavailable("no PostgreSQL primary answers"), cause)
        if error.sqlstate == _READ_ONLY:
            self._connector.start_over()  # Reads would go on working there, and be out of date.
        return refusal_for(error.sqlstate or "08", cause) or error

    def _take_idle(self) -> Connection | None:
        self._drop_outdated()
        while self._idle:
            if not (connection := self._idle.pop()).is_closed():
                return connection
        return None

    def _drop_outdated(self) -> None:
        if self._idle_era != self.era:
            self._idle_era = self.era
            self._drop_idle()

    def _drop_idle(self) -> None:
        while self._idle:
            self._idle.pop().terminate()
