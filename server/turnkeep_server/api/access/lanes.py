"""Bounds the memory that an owner's requests take, from their first byte until they are let go.

gRPC tells a request's size only once it has all of it. So a lane receives only a few at a time, and
a request keeps its place until there is room to handle it. The rest stay with their senders, held
back by flow control. Each owner has lanes of its own, and so holds up nobody else.
"""

import asyncio
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, replace

from turnkeep import v1
from turnkeep_server.base.errors import Refusal, too_large
from turnkeep_server.base.limits import KIB, MIB, REQUEST_BYTES

UNREAD_BYTES = 64 * KIB  # What a sender may send of a request that nobody is receiving yet.
HANDLED_BYTES = REQUEST_BYTES + 8 * MIB
WAITING_CALLS = 2000

# Receives a call's request, and ends the call if that takes longer than the seconds given.
Receive = Callable[[float], Awaitable[bytes]]


@dataclass(frozen=True, slots=True, eq=False)
class Lane:
    places: int  # How many requests it receives at once.
    seconds: float  # How long each may take to arrive.
    most_bytes: int = REQUEST_BYTES


# They are apart so that slow uploads delay no heartbeat or interrupt, and new work no result.
MESSAGES = Lane(places=6, seconds=300)
RESULTS = Lane(places=4, seconds=300)
SMALL = Lane(places=4, seconds=30)
# End users hold up none of their owner's own calls. So that none holds up another, each has one
# place of a lane at most, and one large request in it. A stream keeps its request, which is small.
USERS_LARGE = Lane(places=16, seconds=60)
USERS_SMALL = Lane(places=8, seconds=10, most_bytes=16 * KIB)
_USERS_OTHER = replace(USERS_LARGE)  # For bodies that become RPCs, which need room in those above.


def for_users(lane: Lane) -> Lane:
    return {MESSAGES: USERS_LARGE, RESULTS: USERS_LARGE, SMALL: USERS_SMALL}.get(lane, _USERS_OTHER)


class _Line:
    """One owner's calls in one lane."""

    def __init__(self, lane: Lane) -> None:
        self.calls = 0  # Those that wait, are being received, or hold bytes.
        self._lane = lane
        self._arriving = 0
        self._handled_bytes = 0
        self._places = asyncio.Semaphore(lane.places)
        self._first_for_room = asyncio.Lock()
        self._freed = asyncio.Event()

    async def take(self, receive: Receive) -> bytes:
        if self._arriving >= WAITING_CALLS:
            text = f"{WAITING_CALLS:,} of your requests are waiting to be received; slow down"
            raise Refusal(v1.ERROR_REASON_RATE_LIMIT, text, retry_after=1.0)
        self._arriving += 1
        try:
            async with self._places:
                data = await receive(self._lane.seconds)
                if len(data) > self._lane.most_bytes:
                    raise too_large("request", len(data), self._lane.most_bytes)
                if len(data) > UNREAD_BYTES or not self._has_room(len(data)):
                    await self._wait_for_room(len(data))
        finally:
            self._arriving -= 1
        self._handled_bytes += len(data)
        return data

    def give_back(self, size: int) -> None:
        self._handled_bytes -= size
        self._freed.set()

    def _has_room(self, size: int) -> bool:
        return self._handled_bytes + size <= HANDLED_BYTES

    async def _wait_for_room(self, size: int) -> None:
        async with self._first_for_room:
            while not self._has_room(size):
                self._freed.clear()
                await self._freed.wait()


Lines = dict[tuple[str, Lane], _Line]


class Share:
    """One call's part of its owner's lane. `lines` holds only those that are in use."""

    __slots__ = ("_has_turn", "_key", "_line", "_lines", "_size", "_users_turn")

    def __init__(
        self, lines: Lines, owner: str, lane: Lane, users_turn: asyncio.Lock | None = None
    ) -> None:
        self._users_turn = users_turn
        self._has_turn = False
        self._lines = lines
        self._key = (owner, lane)
        self._line: _Line | None = None
        self._size = 0

    async def take(self, receive: Receive) -> bytes:
        """The request. Call `release` afterwards, also if this raises."""
        line = self._lines.get(self._key)
        if line is None:
            line = self._lines[self._key] = _Line(self._key[1])
        self._line = line
        line.calls += 1
        if self._users_turn is not None:
            self._has_turn = await self._users_turn.acquire()
        data = await line.take(receive)
        self._size = len(data)
        if self._size <= UNREAD_BYTES:
            self._end_turn()
        return data

    def release(self) -> None:
        """A second call does nothing."""
        self._end_turn()
        line, self._line = self._line, None
        if line is not None:
            line.give_back(self._size)
            line.calls -= 1
            if not line.calls:
                del self._lines[self._key]

    def _end_turn(self) -> None:
        if self._has_turn and self._users_turn is not None:
            self._has_turn = False
            self._users_turn.release()
