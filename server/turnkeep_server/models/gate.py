"""The places for a provider's calls. A turn that waits for one says so."""

import asyncio
from collections.abc import AsyncIterator, Awaitable
from contextlib import asynccontextmanager
from typing import TypeVar

from turnkeep_server.base.limits import NOTICEABLE_SECONDS
from turnkeep_server.base.places import Places
from turnkeep_server.models.model import Draft, Prompt

T = TypeVar("T")


class Gate(Places):
    @asynccontextmanager
    async def place(self, prompt: Prompt, draft: Draft) -> AsyncIterator[None]:
        with self.in_line(prompt.owner, prompt.is_low_priority) as turn:
            if not turn.done():
                await saying_why(turn, draft, "provider_capacity")
                await draft.waiting("")
            yield


async def saying_why(wait: Awaitable[T], draft: Draft, reason: str) -> T:
    """Gives the draft the reason only if the wait is long enough to notice."""
    waiting = asyncio.ensure_future(wait)
    try:
        if not (await asyncio.wait([waiting], timeout=NOTICEABLE_SECONDS))[0]:
            await draft.waiting(reason)
        return await waiting
    finally:
        waiting.cancel()
