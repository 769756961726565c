"""What the engine gives to a task that does a model call, a tool call or a consult."""

import asyncio
import time
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from typing import TypeVar

from turnkeep import v1
from turnkeep_server.base.errors import Refusal
from turnkeep_server.core.rules.change import Change
from turnkeep_server.engine.resident.live import Lease, LiveTree
from turnkeep_server.store.store import Store

T = TypeVar("T")
Decide = Callable[[Change], object]

STORE_TROUBLE = frozenset({v1.ERROR_REASON_STORE_UNAVAILABLE, v1.ERROR_REASON_STORE_FULL})
STORE_RETRY_SECONDS = 0.25


async def outlasting_trouble(call: Callable[[], Awaitable[T]]) -> T:
    """For work with no caller to retry it: waits while the store is unreachable or full."""
    while True:
        try:
            return await call()
        except Refusal as refusal:
            if refusal.reason not in STORE_TROUBLE:
                raise
        await asyncio.sleep(STORE_RETRY_SECONDS)


@dataclass(slots=True)
class Reading:
    """A tree, and the store that has its blobs."""

    live: LiveTree
    store: Store


@dataclass(slots=True)
class Job(Reading):
    """A task's right to do one piece of work, and to record its outcome."""

    lease: Lease
    commit: Callable[[LiveTree, Lease, Decide], Awaitable[None]]

    @property
    def is_current(self) -> bool:
        return self.live.lease is self.lease

    async def record(self, decide: Decide) -> None:
        """Commits the decision. It outlasts the store's troubles, but not the lease."""
        await self.commit(self.live, self.lease, decide)

    async def wait_until_trusted(self) -> None:
        """Call it before each model or tool call. It ends a task whose work is no longer its own.

        A server that was frozen or cut off must not start a call that another has taken over.
        """
        await self.wait_for_lease()
        # A task is not cancelled by its own commit, which may have found the turn gone.
        if asyncio.current_task() not in self.lease.tasks:
            raise asyncio.CancelledError

    async def wait_for_lease(self) -> None:
        """The same, for a task that the work's own task has started."""
        while self.is_current and time.monotonic() > self.lease.trusted_until:
            await self.live.changed()
        if not self.is_current:
            raise asyncio.CancelledError
