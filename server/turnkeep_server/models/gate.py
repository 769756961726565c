"""The places for a provider's calls or for CLIs. A turn that waits for one says so."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from turnkeep_server.base.limits import NOTICEABLE_SECONDS
from turnkeep_server.base.places import Places
from turnkeep_server.models.model import Draft


class Gate(Places):
    @asynccontextmanager
    async def place(self, owner: str, draft: Draft) -> AsyncIterator[None]:
        with self.in_line(owner) as turn:
            if not turn.done():
                await asyncio.wait([turn], timeout=NOTICEABLE_SECONDS)
                if not turn.done():
                    await draft.waiting("provider_capacity")
                    await turn
                await draft.waiting("")
            yield
