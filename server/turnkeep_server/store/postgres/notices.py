"""Tells the other replicas what happened, and hears them. A notice may be lost."""

import asyncio
from collections.abc import Collection, Iterator
from contextlib import suppress
from typing import Literal

import msgspec

from turnkeep_server.base.errors import Refusal
from turnkeep_server.store.postgres.connector import Connection, Connector
from turnkeep_server.store.postgres.pool import Pool
from turnkeep_server.store.store import Listener

Kind = Literal["trees", "work", "calls", "drafts_wanted", "drafts"]

_GATHER_SECONDS = 0.01
_PAYLOAD_BYTES = 7800  # PostgreSQL takes under 8,000, and this leaves room for the envelope.
_CHECK_SECONDS = 1.0


class _Notice(msgspec.Struct, array_like=True):
    replica: str
    kind: Kind
    root_ids: list[str]


class Announcer:
    """NOTIFY takes a lock for the whole cluster until it commits, so it gets its own commit."""

    def __init__(self, pool: Pool, channel: str, replica: str) -> None:
        self._pool = pool
        self._channel = channel
        self._replica = replica
        self._pending: dict[Kind, set[str]] = {}
        self._sender: asyncio.Task[None] | None = None

    def announce(self, kind: Kind, root_ids: Collection[str] = ()) -> None:
        self._pending.setdefault(kind, set()).update(root_ids)
        if self._sender is None or self._sender.done():
            self._sender = asyncio.create_task(self._send_all())

    async def flush(self) -> None:
        if self._sender:
            await asyncio.shield(self._sender)

    async def _send_all(self) -> None:
        while self._pending:
            await asyncio.sleep(_GATHER_SECONDS)
            pending, self._pending = self._pending, {}
            payloads = [
                msgspec.json.encode(_Notice(self._replica, kind, some)).decode()
                for kind, root_ids in pending.items()
                for some in _payload_sized(root_ids)
            ]
            with suppress(Refusal):
                await self._pool.fetch(
                    "SELECT count(pg_notify($1, payload)) FROM unnest($2::text[]) AS payload",
                    self._channel,
                    payloads,
                )


def _payload_sized(root_ids: Collection[str]) -> Iterator[list[str]]:
    some: list[str] = []
    size = 0
    for root_id in root_ids:
        length = len(msgspec.json.encode(root_id)) + 1
        if size + length > _PAYLOAD_BYTES:
            yield some
            some, size = [], 0
        some.append(root_id)
        size += length
    yield some


class Hearer:
    def __init__(self, connector: Connector, channel: str, replica: str, seconds: float) -> None:
        self.listener: Listener | None = None
        self._channel = channel
        self._replica = replica
        self._pool = Pool(connector, 1, seconds, prepare=False, set_up=self._subscribe)
        self._keeper: asyncio.Task[None] | None = None

    async def start(self) -> None:
        await self._check()
        self._keeper = asyncio.create_task(self._keep_connected())

    async def close(self) -> None:
        self.listener = None
        if self._keeper:
            self._keeper.cancel()
        await self._pool.close()

    async def _keep_connected(self) -> None:
        while True:
            await asyncio.sleep(_CHECK_SECONDS)
            await self._check()

    async def _check(self) -> None:
        """Only a query shows that a connection has stalled. The pool then makes another."""
        with suppress(Refusal):
            await self._pool.fetch("SELECT")

    async def _subscribe(self, connection: Connection) -> None:
        await connection.add_listener(self._channel, self._hear)

    def _hear(self, _connection: Connection, _pid: int, _channel: str, payload: str) -> None:
        try:
            notice = msgspec.json.decode(payload, type=_Notice)
        except msgspec.DecodeError:
            return  # From a newer server, or another program.
        if self.listener is None or notice.replica == self._replica:
            return
        match notice.kind:
            case "trees":
                self.listener.trees_changed(notice.root_ids)
            case "work":
                self.listener.work_waiting()
            case "calls":
                self.listener.calls_waiting()
            case "drafts_wanted":
                self.listener.drafts_wanted(notice.root_ids)
            case "drafts":
                self.listener.drafts_changed(notice.root_ids)
