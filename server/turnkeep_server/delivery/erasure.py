"""Erases an end user.

An erasure is a row with a wake time, which its server keeps moving on. If that server dies, the
scheduler's look at the store finds the row due, and another starts again from the first step. Two
may even work at once: each reads what to delete, and then checks that the row is still there, so a
late one deletes nothing that the user has made since.
"""

import asyncio
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace

import structlog

from turnkeep import v1
from turnkeep_server.base import limits
from turnkeep_server.base.errors import Refusal
from turnkeep_server.base.places import Places
from turnkeep_server.delivery.schedules import rules
from turnkeep_server.delivery.schedules.commands import change
from turnkeep_server.delivery.schedules.firing import request_id_for
from turnkeep_server.engine.background import Background
from turnkeep_server.sessions.commands import Commands
from turnkeep_server.sessions.ids import new_id
from turnkeep_server.sessions.request_ids import Caller
from turnkeep_server.store.erasures import Erasure
from turnkeep_server.store.memories import User
from turnkeep_server.store.schedules import ScheduleQuery, StoredSchedule
from turnkeep_server.store.store import Conflict, Store

log = structlog.get_logger()

SESSIONS_AT_ONCE = 32
MEMORIES_AT_ONCE = 50  # Few enough for the reserve of a full disk.
SCHEDULES_AT_ONCE = 200


class Erasures:
    def __init__(
        self, store: Store, commands: Commands, background: Background, lease_seconds: float
    ) -> None:
        self._store = store
        self._commands = commands
        self._background = background
        self._lease = round(lease_seconds * limits.SECOND)
        most = limits.ERASURES_AT_ONCE
        self._places = Places(2 * most, for_each_owner=most)
        self._running: dict[str, asyncio.Task[v1.EraseUserResponse]] = {}

    async def erase(self, user: User) -> v1.EraseUserResponse:
        """It goes on if the caller leaves."""
        wanted = Erasure(new_id("era"), *user)
        erasure_id = await self._store.erasures.writes.begin(
            wanted, self._store.now() + self._lease
        )
        await asyncio.wait([task := self._started(wanted._replace(id=erasure_id))])
        return task.result()

    def expect(self, wake_time: int | None) -> None:
        if wake_time is not None and wake_time <= self._store.now():
            self._background.spawn(self._resume())

    async def _resume(self) -> None:
        for erasure in await self._store.erasures.due(self._store.now()):
            self._started(erasure)

    def _started(self, erasure: Erasure) -> asyncio.Task[v1.EraseUserResponse]:
        if erasure.id not in self._running:
            self._running[erasure.id] = self._background.spawn(self._run(erasure))
        return self._running[erasure.id]

    async def _run(self, erasure: Erasure) -> v1.EraseUserResponse:
        steps = _Steps(self._store, self._commands, erasure, self._lease)
        try:
            with self._places.in_line(erasure.owner) as place, suppress(_Finished):
                await place
                await steps.take_all()
                log.info("erased a user", owner=erasure.owner, sessions=steps.removed.sessions)
        except Refusal as refusal:
            log.warning("an erasure will go on later", owner=erasure.owner, why=str(refusal))
            raise
        finally:
            del self._running[erasure.id]
        return steps.removed


class _Finished(Exception):
    """Another server has finished the erasure."""


@dataclass(frozen=True)
class _Steps:
    _store: Store
    _commands: Commands
    _erasure: Erasure
    _lease: int
    removed: v1.EraseUserResponse = field(default_factory=v1.EraseUserResponse)

    async def take_all(self) -> None:
        """What can make more of the user's data goes before what it makes."""
        await self._hold()
        await self._store.users.writes.erase_tokens(*self._erasure.user)
        await self._delete_schedules()
        await self._release_sessions()
        await self._delete_memories()
        await self._disown_usage()
        await self._purge_words()
        await self._delete_deliveries()
        await self._blank_feed()
        await self._store.erasures.writes.finish(self._erasure.id)

    async def _hold(self, session_ids: Sequence[str] = ()) -> None:
        until = self._store.now() + self._lease
        if not await self._store.erasures.writes.hold(self._erasure.id, until, session_ids):
            raise _Finished

    async def _delete_schedules(self) -> None:
        """Those that name the user, or one of the user's sessions."""
        user = self._erasure.user
        ids, keys = await self._store.erasures.session_names(user)
        query = ScheduleQuery(SCHEDULES_AT_ONCE, limits.PAGE_BYTES, user.owner)
        place: int | None = 0
        while place is not None:
            page, place = await self._store.schedules.page(replace(query, after_place=place))
            await self._hold()
            for schedule in page:
                start = schedule.request
                names_session = start.session_id in ids or start.session_key in keys
                if start.user_id == user.id or (names_session and not start.user_id):
                    self.removed.schedules += await self._delete_schedule(schedule.schedule_id)

    async def _delete_schedule(self, schedule_id: str) -> bool:
        """A server that has taken up one of its times must not start that turn afterwards."""
        store, owner = self._store, self._erasure.owner

        def pause(stored: StoredSchedule) -> bool:
            rules.set_paused(stored.summary, True, store.now())
            return True

        stored = await change(store, owner, schedule_id, pause)
        if stored and stored.firing_time is not None:
            request_id = request_id_for(stored, stored.firing_time)
            await store.erasures.writes.spend_request_id(owner, request_id)
        return await store.schedules.writes.delete(owner, schedule_id)

    async def _release_sessions(self) -> None:
        while roots := await self._store.erasures.roots(self._erasure.user, SESSIONS_AT_ONCE):
            await self._hold(list(roots))
            released = await asyncio.gather(*map(self._release, roots, roots.values()))
            self.removed.sessions += sum(released)

    async def _release(self, root_id: str, is_whole: bool) -> bool:
        if is_whole:
            return await self._commands.release(Caller(self._erasure.owner), root_id)
        if head := await self._store.head(root_id):
            with suppress(Conflict):
                await self._store.release(root_id, head.version, {})
        return False

    async def _delete_memories(self) -> None:
        table, user = self._store.memories, self._erasure.user
        while page := (await table.page(user, MEMORIES_AT_ONCE))[0]:
            await self._hold()
            ids = [memory.memory_id for memory in page]
            self.removed.memories += await table.writes.delete(user, ids)

    async def _disown_usage(self) -> None:
        await self._hold()
        while await self._store.usage.disown(self._erasure.user):
            await self._hold()

    async def _purge_words(self) -> None:
        async for _ in self._store.search.index.purge():
            await self._hold()

    async def _delete_deliveries(self) -> None:
        table = self._store.erasures
        async for session_ids in table.sessions_in_deliveries(self._erasure.user):
            await self._hold(session_ids)
        while ids := await table.deliveries(self._erasure):
            await table.writes.drop_deliveries(ids)

    async def _blank_feed(self) -> None:
        table, outbox = self._store.erasures, self._store.outbox
        await outbox.writes.number_entries()
        first, last = await outbox.feed.first(), await outbox.feed.last()
        async for positions in table.entries(self._erasure, first.position, last.position):
            await self._hold()
            if positions:
                await table.writes.blank_entries(positions)
