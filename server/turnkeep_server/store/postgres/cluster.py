"""The `Cluster` on PostgreSQL: renewals, notices and drafts."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass

import msgspec

from turnkeep_server.base.limits import SECOND
from turnkeep_server.store.postgres.clock import Clock, ticks
from turnkeep_server.store.postgres.connector import IDENTITY, Connector
from turnkeep_server.store.postgres.notices import Announcer, Hearer
from turnkeep_server.store.postgres.pool import Pool
from turnkeep_server.store.rows import DraftPiece
from turnkeep_server.store.store import Listener


@dataclass(slots=True)
class PostgresCluster:
    replica: str
    lease_seconds: float
    clock: Clock
    connector: Connector
    pooled: bool
    pool: Pool
    renewals: Pool
    announcer: Announcer
    hearer: Hearer | None

    @property
    def lease(self) -> int:
        return int(self.lease_seconds * SECOND)

    def listen(self, listener: Listener) -> None:
        self.connector.listen(listener.history_changed)
        if self.hearer:
            self.hearer.listener = listener

    async def renew(self, root_ids: Collection[str]) -> Mapping[str, int]:
        if self.pooled:  # A pooler can change servers under a connection that stays open.
            [(identity, _)] = await self.renewals.fetch(IDENTITY)
            self.connector.observe(identity)
        asked = ticks()
        [(generations, moment)] = await self.renewals.fetch(
            "CALL $routine.renew($1, $2, $3, NULL, NULL)", self.lease, self.replica, list(root_ids)
        )
        self.clock.observe(asked, moment)
        return msgspec.json.decode(generations, type=dict[str, int])

    async def versions(self, root_ids: Collection[str]) -> Mapping[str, int]:
        query = "SELECT root_id, version FROM $schema.trees WHERE root_id = ANY ($1::text[])"
        return dict(await self.pool.fetch(query, list(root_ids))) if root_ids else {}

    def want_drafts(self, root_ids: Collection[str]) -> None:
        if root_ids:
            self.announcer.announce("drafts_wanted", root_ids)

    async def add_drafts(self, pieces: Mapping[str, Sequence[DraftPiece]]) -> None:
        rows = [(root_id, piece) for root_id, some in pieces.items() for piece in some]
        if rows:
            await self.pool.fetch(
                "CALL $routine.add_drafts($1, $2, $3)",
                self.lease,
                self.replica,
                msgspec.json.encode(rows).decode(),
            )
            self.announcer.announce("drafts", {root_id for root_id, _ in rows})

    async def drafts(self, root_id: str, known: Mapping[tuple[str, int], int]) -> list[DraftPiece]:
        rows = await self.pool.fetch(
            """SELECT message_id, channel, start, data FROM $schema.drafts
            WHERE root_id = $1 AND message_id = ANY($2) AND start + length(data)
                > coalesce(($3::jsonb ->> (message_id || ' ' || channel))::bigint, 0)
            ORDER BY start, message_id, channel""",
            root_id,
            [message_id for message_id, _ in known],
            msgspec.json.encode({f"{id} {n}": size for (id, n), size in known.items()}).decode(),
        )
        return [DraftPiece(*row) for row in rows]

    async def drop_drafts(self, message_ids: Collection[str]) -> None:
        if message_ids:
            await self.pool.fetch(
                "CALL $routine.drop_drafts($1, $2)", self.lease, list(message_ids)
            )

    async def close(self) -> None:
        self.connector.listen(None)
        await self.announcer.flush()
        if self.hearer:
            await self.hearer.close()
        await self.renewals.close()
        await self.pool.close()
