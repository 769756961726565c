"""A limited number of places, with the owners taking turns."""

import asyncio
from collections import Counter, deque
from collections.abc import Iterator
from contextlib import contextmanager


class Places:
    def __init__(self, places: int, *, for_each_owner: int | None = None) -> None:
        self._free = places
        self._for_each_owner = for_each_owner or places
        self._held: Counter[str] = Counter()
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
                self._held[owner] -= 1
                if not self._held[owner]:
                    del self._held[owner]
                self._let_in()

    def held_by(self, owner: str) -> int:
        return self._held[owner]

    def _let_in(self) -> None:
        while self._free and (owner := self._next_owner()) is not None:
            line = self._lines.pop(owner)
            if not (turn := line.popleft()).cancelled():
                self._free -= 1
                self._held[owner] += 1
                turn.set_result(None)
            if line:
                self._lines[owner] = line

    def _next_owner(self) -> str | None:
        return next((each for each in self._lines if self._held[each] < self._for_each_owner), None)
