"""Reads the deliveries that are pending or have failed."""

from collections.abc import Collection
from dataclasses import dataclass

from turnkeep import v1
from turnkeep_server.core.log.records import set_time
from turnkeep_server.store.sql import Fetch

_PENDING_IN_SESSION = """SELECT 1 FROM $schema.deliveries AS other
    WHERE other.session_id = d.session_id AND other.webhook = d.webhook
        AND other.has_failed = false"""
_SHOWN = ("webhook", "kind", "owner", "session_id", "turn_id", "sequence", "attempts", "last_error")


@dataclass(frozen=True, slots=True)
class DeliveryQuery:
    """None leaves a filter out."""

    limit: int
    owner: str | None = None
    has_failed: bool | None = None
    webhook: str | None = None
    session_id: str | None = None
    id: str | None = None
    after_place: int = 0


@dataclass(frozen=True)
class DeliveryReads:
    _fetch: Fetch

    async def page(self, query: DeliveryQuery) -> tuple[list[v1.Delivery], int | None]:
        """The oldest first and, if there are more, the place of the last."""
        columns = ("owner", "has_failed", "webhook", "session_id", "id")
        given = {name: value for name in columns if (value := getattr(query, name)) is not None}
        tests = "".join(f" AND {name} = ${number}" for number, name in enumerate(given, 2))
        rows = await self._fetch(
            f"""SELECT place, id, has_failed, time, CASE WHEN NOT is_sending
                    AND NOT EXISTS ({_PENDING_IN_SESSION} AND other.place < d.place)
                THEN wake_time END, {", ".join(_SHOWN)}
            FROM $schema.deliveries AS d WHERE place > $1 {tests}
            ORDER BY place LIMIT {query.limit + 1:d}""",
            query.after_place,
            *given.values(),
        )
        page = []
        for _, delivery_id, has_failed, time, wake_time, *shown in rows[: query.limit]:
            delivery = v1.Delivery(
                delivery_id=delivery_id,
                state=v1.DELIVERY_STATE_FAILED if has_failed else v1.DELIVERY_STATE_PENDING,
                **dict(zip(_SHOWN, shown, strict=True)),
            )
            set_time(delivery.create_time, time)
            if wake_time is not None:
                set_time(delivery.next_attempt_time, wake_time)
            page.append(delivery)
        return page, rows[query.limit - 1][0] if len(rows) > query.limit else None

    async def next_wake_time(self, webhook: str) -> int | None:
        sql = """SELECT min(wake_time) FROM $schema.deliveries
            WHERE webhook = $1 AND wake_time IS NOT NULL"""
        time: int | None = (await self._fetch(sql, webhook))[0][0]
        return time

    async def count(self, webhook: str, *, has_failed: bool) -> int:
        sql = "SELECT count(*) FROM $schema.deliveries WHERE webhook = $1 AND has_failed = $2"
        return int((await self._fetch(sql, webhook, has_failed))[0][0])

    async def pending_since(self, webhook: str) -> int | None:
        sql = "SELECT min(since) FROM $schema.deliveries WHERE webhook = $1 AND has_failed = $2"
        time: int | None = (await self._fetch(sql, webhook, False))[0][0]
        return time

    async def abandoned(self, webhooks: Collection[str], before: int, limit: int) -> list[str]:
        """The ids of those that failed before then, or are as old and for none of these webhooks.

        Of the latter it gives only each session's last, so that deleting them strands no other.
        """
        unknown = "".join(f" AND webhook <> ${number}" for number in range(2, len(webhooks) + 2))
        rows = await self._fetch(
            f"""SELECT id FROM $schema.deliveries AS d WHERE since < $1 AND (has_failed
                OR NOT EXISTS ({_PENDING_IN_SESSION} AND other.place > d.place) {unknown})
            LIMIT {limit:d}""",
            before,
            *webhooks,
        )
        return [delivery_id for (delivery_id,) in rows]
