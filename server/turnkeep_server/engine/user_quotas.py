"""Each end user's limits on turns, sessions, and tokens and bytes a day, counted in the store.

One server commits a user's commands one at a time, and so is exact. Commands that reach several
replicas at the same instant can each be let in.
"""

import asyncio
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager, suppress
from dataclasses import replace
from functools import partial
from typing import TypeVar
from weakref import WeakValueDictionary

from turnkeep import v1
from turnkeep_server.base.errors import Refusal
from turnkeep_server.base.limits import DAY
from turnkeep_server.config.schema import LimitsConfig
from turnkeep_server.core.rules.commands import end_users
from turnkeep_server.engine.engine import Command, Engine
from turnkeep_server.engine.resident.live import LiveTree
from turnkeep_server.store.store import Store

SWEEP_SECONDS = 600.0

T = TypeVar("T")


class UserQuotas:
    def __init__(self, store: Store, limits_of: Callable[[str], LimitsConfig]) -> None:
        self._store = store
        self._limits_of = limits_of
        self._committing = WeakValueDictionary[tuple[str, str], asyncio.Lock]()

    async def run(
        self, engine: Engine, live: LiveTree, command: Command[T], owner: str, user_id: str
    ) -> T:
        """Runs a caller's command. `user_id` is empty unless that caller is an end user."""
        if not user_id:
            return await engine.run(live, command)
        async with self.room(owner, user_id, live.root_id, is_new=not live.head.version) as room:
            check = partial(room.take, has_receipt=command.receipt is not None)
            return await engine.run(live, replace(command, check=check))

    @asynccontextmanager
    async def room(
        self, owner: str, user_id: str, session_id: str, *, is_new: bool
    ) -> AsyncIterator[end_users.Room]:
        """Commit the user's change before leaving this."""
        store, limits = self._store, self._limits_of(owner)
        async with self._committing.setdefault((owner, user_id), asyncio.Lock()):
            elsewhere = await store.users.sessions_at_work(owner, user_id, session_id)
            sessions = await store.users.sessions(owner, user_id) if is_new else 0
            stored = await store.tally(end_users.byte_tally(user_id, store.now()), owner)
            yield end_users.Room(
                user_id,
                turns=(limits.user_max_running_turns or 0) - elsewhere,
                has_sessions=sessions < (limits.user_max_sessions or 0),
                has_bytes=stored < (limits.user_bytes_per_day or 0),
            )

    async def check_tokens(self, owner: str, user_id: str) -> None:
        most, now = self._limits_of(owner).user_tokens_per_day or 0, self._store.now()
        if await self._store.tally(end_users.token_tally(user_id, now), owner) >= most:
            raise end_users.spent_for_today(v1.ERROR_REASON_USER_TOKEN_LIMIT, now)

    async def sweep(self) -> None:
        """Deletes expired tokens and past days' tallies, until it is cancelled."""
        while True:
            await asyncio.sleep(SWEEP_SECONDS)
            now = self._store.now()
            with suppress(Refusal):  # The store is away, which others report.
                await self._store.users.writes.forget(
                    now, end_users.TALLIES, end_users.tallies_of_day(now - DAY)
                )
