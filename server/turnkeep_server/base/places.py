"""A limited number of places, with the owners taking turns, and low priority coming last."""

import asyncio
from collections import Counter, deque
from collections.abc import Iterator
from contextlib import contextmanager

Line = tuple[str, bool]  # An owner, and whether these are of low priority.


class Places:
    def __init__(self, places: int, *, for_each_owner: int | None = None) -> None:
        self._free = places
        self._kept_free = places // 10  # From those of low priority.
        self._for_each_owner = for_each_owner or places
        self._held: Counter[str] = Counter()
        self._lines: dict[Line, deque[asyncio.Future[None]]] = {}  # The next owner comes first.

    @contextmanager
    def in_line(self, owner: str, is_low_priority: bool = False) -> Iterator[asyncio.Future[None]]:
        """Gives a future that is done once the place is had. Leaving gives either up."""
        turn = asyncio.get_running_loop().create_future()
        self._lines.setdefault((owner, is_low_priority), deque()).append(turn)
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
        while self._free and (line := self._next_line()) is not None:
            waiting = self._lines.pop(line)
            if not (turn := waiting.popleft()).cancelled():
                self._free -= 1
                self._held[line[0]] += 1
                turn.set_result(None)
            if waiting:
                self._lines[line] = waiting

    def _next_line(self) -> Line | None:
        low = None
        for owner, is_low_priority in self._lines:
            if self._held[owner] < self._for_each_owner:
                if not is_low_priority:
                    return owner, False
                low = low or (owner, True)
        return low if self._free > self._kept_free else None
