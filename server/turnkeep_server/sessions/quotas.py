"""Each owner's limits on running turns, queued turns and spend, counted in the store.

Counts are read before a commit, not inside it, so calls that come at the same instant can each be
let in. On one server the running turns are exact.
"""

from collections import Counter
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from turnkeep import v1
from turnkeep_server.config.owners import limits_of
from turnkeep_server.config.schema import Config, LimitsConfig
from turnkeep_server.core.errors import Refusal
from turnkeep_server.core.limits import SECOND
from turnkeep_server.store.rows import ClaimRules
from turnkeep_server.store.store import Store

QUEUED = "queued"
WAITING = "waiting"
_DAY = 86_400 * SECOND


def spend_tally(now: int) -> str:
    return f"spend {now // _DAY}"


class Quotas:
    def __init__(self, store: Store, config: Config) -> None:
        self._store = store
        self._anyones = limits_of(config, None)
        self._by_owner = {owner: limits_of(config, owner) for owner in config.owners}
        self._starting: Counter[str] = Counter()

    def limits(self, owner: str) -> LimitsConfig:
        return self._by_owner.get(owner, self._anyones)

    def claim_rules(self, home: str, patience: int) -> ClaimRules:
        by_owner = {owner: each.max_running_turns for owner, each in self._by_owner.items()}
        return ClaimRules(
            max_running=self._anyones.max_running_turns,
            max_running_by_owner={owner: most for owner, most in by_owner.items() if most},
            home=home,
            patience=patience,
        )

    @asynccontextmanager
    async def room_to_run(self, owner: str, most: int) -> AsyncIterator[bool]:
        """Whether one more of the owner's trees may run. The room is kept until this is left."""
        self._starting[owner] += 1
        starting = self._starting[owner]
        try:
            running, others_wait = await self._store.occupancy(owner)
            yield running + starting <= most and not others_wait
        finally:
            self._starting[owner] -= 1
            if not self._starting[owner]:
                del self._starting[owner]

    async def check_queue(self, owner: str) -> None:
        most = self.limits(owner).max_queued_turns
        if most is not None and await self._store.tally(QUEUED, owner) >= most:
            text = f"you have {most:,} turns queued, which is the limit; let some finish first"
            raise Refusal(v1.ERROR_REASON_OWNER_QUEUE_FULL, text, retry_after=1.0)

    async def check_spend(self, owner: str) -> None:
        dollars = self.limits(owner).usd_per_day
        if dollars is None:
            return
        now = self._store.now()
        if await self._store.tally(spend_tally(now), owner) >= round(dollars * 1e6):
            text = (
                f"you have spent your limit of ${dollars:g} a day; it starts anew at midnight UTC"
            )
            retry_after = (_DAY - now % _DAY) / SECOND
            raise Refusal(v1.ERROR_REASON_SPEND_LIMIT, text, retry_after=retry_after)
