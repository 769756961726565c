"""How a call to a hosted model keeps to the memory that its caller has claimed for it."""

from contextvars import ContextVar
from typing import Protocol


class MemoryClaim(Protocol):
    def holds_body(self, holds: bool) -> None:
        """Told when a request's body is about to be built, and when it has been freed."""

    async def room_for_long_reply(self) -> None:
        """Returns once the reply may grow to its limit."""

    def reply_ended(self) -> None:
        """Told after each attempt, so that room is never held while the next one waits."""


current_claim: ContextVar[MemoryClaim | None] = ContextVar("current_claim", default=None)
