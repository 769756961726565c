"""Each end user's limits on running turns and on tokens a day, counted in the store.

One server admits a user's messages one at a time, and so is exact. Messages that reach several
replicas at the same instant can each be let in.
"""

import asyncio
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager, suppress
from functools import partial
from weakref import WeakValueDictionary

from turnkeep import v1
from turnkeep_server.base.errors import Refusal
from turnkeep_server.base.limits import DAY, SECOND
from turnkeep_server.config.schema import LimitsConfig
from turnkeep_server.core.log.state import SessionState
from turnkeep_server.core.rules import end_users
from turnkeep_server.store.store import Store

SWEEP_SECONDS = 600.0

CheckTurn = Callable[[SessionState, str], None]  # Given a session, and the turn that it admitted.


class UserQuotas:
    def __init__(self, store: Store, limits_of: Callable[[str], LimitsConfig]) -> None:
        self._store = store
        self._limits_of = limits_of
        self._admitting = WeakValueDictionary[tuple[str, str], asyncio.Lock]()

    @asynccontextmanager
    async def admitting(
        self, owner: str, user_id: str, session_id: str
    ) -> AsyncIterator[CheckTurn]:
        """Commit the user's message before leaving this."""
        async with self._admitting.setdefault((owner, user_id), asyncio.Lock()):
            elsewhere = await self._store.users.sessions_at_work(owner, user_id, session_id)
            most = self._limits_of(owner).user_max_running_turns or 0
            yield partial(end_users.check_open_turns, elsewhere=elsewhere, most=most)

    async def check_tokens(self, owner: str, user_id: str) -> None:
        most, now = self._limits_of(owner).user_tokens_per_day or 0, self._store.now()
        if await self._store.tally(end_users.token_tally(user_id, now), owner) >= most:
            text = "you have reached your limit for today; it starts anew at midnight UTC"
            wait = (DAY - now % DAY) / SECOND
            raise Refusal(v1.ERROR_REASON_USER_TOKEN_LIMIT, text, retry_after=wait)

    async def sweep(self) -> None:
        """Deletes expired tokens and past days' tallies, until it is cancelled."""
        while True:
            await asyncio.sleep(SWEEP_SECONDS)
            now = self._store.now()
            with suppress(Refusal):  # The store is away, which others report.
                await self._store.users.writes.forget(
                    now, end_users.TALLIES, end_users.tallies_of_day(now - DAY)
                )
