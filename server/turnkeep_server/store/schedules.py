"""The schedules in a store. Both stores share the reads, and each has its own writes."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Protocol

from turnkeep import v1
from turnkeep_server.core.log.records import micros
from turnkeep_server.store.sql import Fetch

TALLY = "schedules"  # How many an owner has.
_COLUMNS = "secret, version, wake_time, firing_time, summary, request"


@dataclass(slots=True)
class StoredSchedule:
    summary: v1.Schedule  # All but its request, which may be large and seldom changes.
    request: bytes
    # Part of its times' request ids. No caller knows it, and a schedule made anew has another.
    secret: str
    version: int = 0  # 0 until it is first saved.
    firing_time: int | None = None  # A time that is to start a turn, and may have done so.
    held_until: int | None = None  # No server takes it up before then.

    @property
    def wake_time(self) -> int | None:
        if self.held_until is not None:
            return self.held_until
        return micros(self.summary.next_time) if self.summary.HasField("next_time") else None

    def whole(self) -> v1.Schedule:
        schedule = v1.Schedule(request=v1.StartRequest.FromString(self.request))
        schedule.MergeFrom(self.summary)
        return schedule

    def values(self, *, with_request: bool) -> tuple[object, ...]:
        """What a save takes."""
        summary = self.summary
        return (
            *(summary.owner, summary.schedule_id, self.secret, self.version),
            *(self.wake_time, self.firing_time, summary.SerializeToString()),
            self.request if with_request else None,
        )


class ScheduleWrites(Protocol):
    async def save(self, schedule: StoredSchedule, *, with_request: bool = False) -> bool:
        """Stores it as its next version. False if another write came first, or it is gone."""

    async def delete(self, owner: str, schedule_id: str) -> bool:
        """False if there was none."""


@dataclass(frozen=True, slots=True)
class ScheduleQuery:
    """None leaves a filter out."""

    limit: int
    max_bytes: int  # Stop before the page is bigger, though never before its first schedule.
    owner: str | None = None
    id: str | None = None
    after_place: int = 0


@dataclass(frozen=True)
class ScheduleTable:
    _fetch: Fetch
    writes: ScheduleWrites

    async def find(self, owner: str, schedule_id: str) -> StoredSchedule | None:
        sql = f"SELECT {_COLUMNS} FROM $schema.schedules WHERE id = $1 AND owner = $2"
        return next(map(_stored, await self._fetch(sql, schedule_id, owner)), None)

    async def owners_due(self, now: int) -> list[str]:
        # Without the concatenation, SQLite would read every schedule, in the order of owners.
        sql = "SELECT DISTINCT owner || '' FROM $schema.schedules WHERE wake_time <= $1"
        return [owner for (owner,) in await self._fetch(sql, now)]

    async def due(self, owner: str, now: int, limit: int) -> list[StoredSchedule]:
        sql = f"""SELECT {_COLUMNS} FROM $schema.schedules WHERE owner = $1 AND wake_time <= $2
            ORDER BY wake_time LIMIT {limit:d}"""
        return list(map(_stored, await self._fetch(sql, owner, now)))

    async def page(self, query: ScheduleQuery) -> tuple[list[v1.Schedule], int | None]:
        """The oldest first and, if there are more, the place of the last."""
        given = {
            name: value for name in ("owner", "id") if (value := getattr(query, name)) is not None
        }
        tests = "".join(f" AND {name} = ${number}" for number, name in enumerate(given, 2))
        source = f"FROM $schema.schedules WHERE place > $1 {tests}"
        values = (query.after_place, *given.values())
        sizes = await self._fetch(
            f"""SELECT place, length(summary) + length(request) {source}
            ORDER BY place LIMIT {query.limit + 1:d}""",
            *values,
        )
        last = total = 0
        for place, size in sizes[: query.limit]:
            if (total := total + size) > query.max_bytes and last:
                break
            last = place
        sql = f"SELECT {_COLUMNS} {source} AND place <= ${len(values) + 1} ORDER BY place"
        page = [_stored(row).whole() for row in await self._fetch(sql, *values, last)]
        return page, last if sizes and sizes[-1][0] > last else None


def _stored(row: Sequence[Any]) -> StoredSchedule:
    secret, version, wake_time, firing_time, summary, request = row
    held_until = None if firing_time is None else wake_time
    summary = v1.Schedule.FromString(summary)
    return StoredSchedule(summary, request, secret, version, firing_time, held_until)
