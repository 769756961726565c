"""Lets a provider's tokens pile up for a moment, as raw bytes, before anything parses them.

Waking a turn and its readers for each token would cost many times the rest of the turn.
"""

import asyncio
import time
from collections import deque

from turnkeep_server.base.limits import KIB, MERGE_SECONDS

PILE_BYTES = 64 * KIB
# gRPC needs several rounds of the event loop to take in each new call, so rounds must stay short.
# Past the server's capacity, piles then wait longer, and each carries more text for the same cost.
PILES_PER_ROUND = 8
PILES_PER_ROUND_WHEN_BEHIND = 1
_EARLY_SECONDS = 0.003  # Piles that are nearly due go along, since a round has a cost of its own.
_LAST_CHUNK = b"0\r\n\r\n"  # Of an HTTP body. A reply's end never waits.


class Merger:
    """One for all streams. Every pile waits equally long, so they fall due in order."""

    def __init__(self) -> None:
        self._piles: deque[tuple[float, _Pile]] = deque()

    def merge_next(self, transport: asyncio.Transport, protocol: asyncio.Protocol) -> None:
        """Stands between the two until the protocol has been given its next data."""
        if transport.get_protocol() is protocol and not transport.is_closing():
            transport.set_protocol(_Pile(self, transport, protocol))

    def expect(self, pile: "_Pile", due: float) -> None:
        if not self._piles:
            asyncio.get_running_loop().call_later(MERGE_SECONDS, self._release_due)
        self._piles.append((due, pile))

    def is_behind(self, now: float) -> bool:
        return bool(self._piles) and now > self._piles[0][0] + MERGE_SECONDS

    def _release_due(self) -> None:
        piles, now = self._piles, time.monotonic()
        most = PILES_PER_ROUND_WHEN_BEHIND if self.is_behind(now) else PILES_PER_ROUND
        try:
            for _ in range(min(len(piles), most)):
                if piles[0][0] > now + _EARLY_SECONDS:
                    break
                piles.popleft()[1].release()
        finally:
            if piles:
                wait = piles[0][0] - now
                delay = wait if wait > _EARLY_SECONDS else 0
                asyncio.get_running_loop().call_later(delay, self._release_due)


class _Pile(asyncio.Protocol):
    """It never pauses the transport: under TLS, uvloop drops unread bytes if the peer closes."""

    def __init__(
        self, merger: Merger, transport: asyncio.Transport, protocol: asyncio.Protocol
    ) -> None:
        self._merger = merger
        self._transport = transport
        self._protocol = protocol
        self._data = b""
        self._made = time.monotonic()
        self._due = 0.0
        self._is_released = False

    def data_received(self, data: bytes) -> None:
        if self._is_released:  # TLS may have some left while it closes.
            return self._protocol.data_received(data)
        now = time.monotonic()
        self._data += data
        if data.endswith(_LAST_CHUNK) or len(self._data) > PILE_BYTES:
            self.release()
        elif not self._due:
            # A slow stream has nothing to merge. But to a server that is behind, all look slow.
            if now > self._made + MERGE_SECONDS and not self._merger.is_behind(now):
                return self.release()
            self._due = now + MERGE_SECONDS
            self._merger.expect(self, self._due)
        return None

    def release(self) -> None:
        if self._is_released:
            return
        self._is_released = True
        if not self._transport.is_closing():
            self._transport.set_protocol(self._protocol)
        if self._data:
            self._protocol.data_received(self._data)

    def eof_received(self) -> bool | None:
        self.release()
        return self._protocol.eof_received()

    def connection_lost(self, exc: Exception | None) -> None:
        self.release()
        # A round later, because aiohttp drops what is still unread when a connection breaks.
        asyncio.get_running_loop().call_soon(self._protocol.connection_lost, exc)

    def pause_writing(self) -> None:
        self._protocol.pause_writing()

    def resume_writing(self) -> None:
        self._protocol.resume_writing()
