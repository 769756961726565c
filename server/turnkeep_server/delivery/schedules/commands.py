"""What callers may do with schedules."""

import itertools
import secrets
from collections.abc import Callable
from dataclasses import dataclass

from turnkeep import v1
from turnkeep_server.base import limits
from turnkeep_server.base.errors import Refusal
from turnkeep_server.core.log.records import set_time
from turnkeep_server.delivery.schedules import rules
from turnkeep_server.delivery.schedules.starting import Started, Starter
from turnkeep_server.delivery.schedules.times import time_after
from turnkeep_server.engine.retries import before_retry
from turnkeep_server.sessions.request_ids import Caller
from turnkeep_server.store.schedules import TALLY, ScheduleQuery, StoredSchedule
from turnkeep_server.store.store import Store


@dataclass(frozen=True)
class Schedules:
    _store: Store
    _starter: Starter

    async def put(self, owner: str, wanted: v1.Schedule) -> v1.Schedule:
        time_after(wanted, self._store.now())  # Its timing must be sound even if it is paused.
        try:
            await self._starter.check(owner, wanted)
        except Refusal as refusal:
            if not refusal.field:
                raise
            raise refusal.at(f"schedule.request.{refusal.field}") from None
        table = self._store.schedules
        for conflicts in itertools.count(1):
            stored = await table.find(owner, wanted.schedule_id) or await self._new(owner)
            stored.request = wanted.request.SerializeToString()
            rules.edit(stored.summary, wanted, self._store.now())
            if await table.writes.save(stored, with_request=True):
                break
            await before_retry(conflicts)
        return stored.whole()

    async def page(self, query: ScheduleQuery) -> tuple[list[v1.Schedule], int | None]:
        return await self._store.schedules.page(query)

    async def delete(self, owner: str, schedule_id: str) -> bool:
        return await self._store.schedules.writes.delete(owner, schedule_id)

    async def set_paused(self, owner: str, schedule_id: str, paused: bool) -> v1.Schedule:
        def apply(stored: StoredSchedule) -> bool:
            rules.set_paused(stored.summary, paused, self._store.now())
            return True

        return _found(await change(self._store, owner, schedule_id, apply))

    async def trigger(self, caller: Caller, schedule_id: str) -> Started:
        async def read() -> v1.Schedule:
            return _found(await self._store.schedules.find(caller.owner, schedule_id))

        def note(stored: StoredSchedule) -> bool:
            stored.summary.last_session_id, stored.summary.last_turn_id, _ = turn
            return True

        turn = await self._starter.start(caller, schedule_id, read)
        if turn.is_new:
            await change(self._store, caller.owner, schedule_id, note)
        return turn

    async def _new(self, owner: str) -> StoredSchedule:
        if await self._store.tally(TALLY, owner) >= limits.SCHEDULES:
            text = f"you have {limits.SCHEDULES:,} schedules, which is the limit; delete some first"
            raise Refusal(v1.ERROR_REASON_SCHEDULE_LIMIT, text)
        summary = v1.Schedule(owner=owner)
        set_time(summary.create_time, self._store.now())
        return StoredSchedule(summary, b"", secrets.token_hex(12))


async def change(
    store: Store, owner: str, schedule_id: str, apply: Callable[[StoredSchedule], bool]
) -> StoredSchedule | None:
    """Applies a change to the latest version. `apply` returns False if there is nothing to save."""
    conflicts = 0
    while stored := await store.schedules.find(owner, schedule_id):
        if not apply(stored) or await store.schedules.writes.save(stored):
            break
        await before_retry(conflicts := conflicts + 1)
    return stored


def _found(stored: StoredSchedule | None) -> v1.Schedule:
    if stored is None:
        text = "no such schedule: the id is unknown, or the schedule was deleted"
        raise Refusal(v1.ERROR_REASON_SCHEDULE_NOT_FOUND, text)
    return stored.whole()
