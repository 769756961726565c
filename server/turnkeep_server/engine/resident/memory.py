"""The memory budget. Work claims what it is about to hold, and waits while there is no room."""

import asyncio
from collections import Counter, deque
from collections.abc import Awaitable, Callable

from turnkeep_server.base import limits
from turnkeep_server.base.limits import NOTICEABLE_SECONDS

# A tree stays in use for as long as a client likes, so a wait for one to leave might never end.
# When the line for trees has stood still for this long, its first is let in.
TREE_PATIENCE_SECONDS = 5.0


class Memory:
    """The budget has three parts, which work claims in this order, so no wait is circular."""

    def __init__(self) -> None:
        self.trees = Pool(limits.MEMORY_FOR_TREES, TREE_PATIENCE_SECONDS)
        self.work = Pool(limits.MEMORY_FOR_WORK)
        self.replies = Pool(limits.MEMORY_FOR_REPLIES)


class Pool:
    """One owner may hold `share` bytes, and all together twice that. The owners take turns."""

    def __init__(self, share: int, patience: float | None = None) -> None:
        self._share = share
        self._patience = patience
        self._held = Counter[str]()
        self._lines: dict[str, deque[tuple[Claim, int, asyncio.Future[None]]]] = {}
        self._impatience: asyncio.TimerHandle | None = None

    def ask(self, claim: "Claim", size: int) -> asyncio.Future[None]:
        """The future is done once the claim holds that much. Cancel it to leave the line."""
        granted = asyncio.get_running_loop().create_future()
        self._lines.setdefault(claim.owner, deque()).append((claim, size, granted))
        self.let_in()
        return granted

    def count(self, claim: "Claim", size: int) -> None:
        self._held[claim.owner] += size - claim.size
        claim.size = size
        if not self._held[claim.owner]:
            del self._held[claim.owner]

    def let_in(self, overdue: bool = False) -> None:
        while (owner := self._next_owner(overdue)) is not None:
            line = self._lines[owner] = self._lines.pop(owner)  # To the back of the round.
            claim, size, granted = line.popleft()
            self.count(claim, size)
            granted.set_result(None)
            overdue = False
        if self._impatience is None and self._lines and self._patience is not None:
            self._impatience = asyncio.get_running_loop().call_later(self._patience, self._give_in)
        elif self._impatience is not None and not self._lines:
            self._impatience.cancel()
            self._impatience = None

    def _give_in(self) -> None:
        self._impatience = None
        self.let_in(overdue=True)

    def _next_owner(self, overdue: bool) -> str | None:
        # An oversized claim counts as one share, so that it leaves room for the other owners.
        free = 2 * self._share - sum(min(held, self._share) for held in self._held.values())
        for owner, line in list(self._lines.items()):
            while line and line[0][2].cancelled():
                line.popleft()
            if not line:
                del self._lines[owner]
                continue
            held, size = self._held[owner], line[0][1]
            if overdue or held + size <= limits.MEMORY_ASSURED:
                return owner
            if held and held + size > self._share:
                continue
            if min(size, self._share) <= free:
                return owner
            free = 0  # What comes free is saved for it, or smaller claims could starve it.
        return None


class Claim:
    """What one piece of work holds of a pool. As a context manager, it is given up on leaving."""

    __slots__ = ("_pool", "owner", "size")

    def __init__(self, pool: Pool, owner: str) -> None:
        self._pool = pool
        self.owner = owner
        self.size = 0

    def __enter__(self) -> "Claim":
        return self

    def __exit__(self, *_: object) -> None:
        self.resize(0)

    async def take(
        self, size: int, waiting: Callable[[str], Awaitable[None]] | None = None
    ) -> None:
        """Gives up what it held, and waits for that much. `waiting` is told a `wait_reason`."""
        self.resize(0)
        if size <= limits.MEMORY_UNCOUNTED:
            return
        granted = self._pool.ask(self, size)
        try:
            if waiting is not None and not granted.done():
                await asyncio.wait([granted], timeout=NOTICEABLE_SECONDS)
                if not granted.done():
                    await waiting("memory")
                    await granted
                    await waiting("")
            await granted
        finally:
            if granted.cancel() or granted.cancelled():
                self._pool.let_in()

    def resize(self, size: int) -> None:
        """Never waits: it is for memory that has been freed, or is in use already."""
        size = size if size > limits.MEMORY_UNCOUNTED else 0
        if size != self.size:
            self._pool.count(self, size)
            self._pool.let_in()
