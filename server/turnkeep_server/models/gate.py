"""A limited number of places, for a provider's calls or for CLIs, with the owners taking turns."""

import asyncio
from collections import deque
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager, contextmanager

from turnkeep_server.models.model import Draft

# Saying why a call waits costs two commits, so a shorter wait goes unmentioned.
NOTICEABLE_SECONDS = 0.2


class Gate:
    def __init__(self, places: int) -> None:
        self._free = places
        self._lines: dict[str, deque[asyncio.Future[None]]] = {}  # The next owner comes first.

    @contextmanager
    def in_line(self, owner: str) -> Iterator[asyncio.Future[None]]:
        """Gives a future that is done once the place is had. Leaving gives either up."""
        turn = asyncio.get_running_loop().create_future()
        self._lines.setdefault(owner, deque()).append(turn)
        self._let_in()
        try:
            yield turn
        finally:
            if not (turn.cancel() or turn.cancelled()):
                self._free += 1
                self._let_in()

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

    def _let_in(self) -> None:
        while self._free and self._lines:
            owner = next(iter(self._lines))
            line = self._lines.pop(owner)
            if not (turn := line.popleft()).cancelled():
                self._free -= 1
                turn.set_result(None)
            if line:
                self._lines[owner] = line
