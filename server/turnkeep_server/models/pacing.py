"""Reads providers' streams less often while the event loop is overloaded.

gRPC takes in one new call for each round of the loop. With a thousand streams read token by token,
a round is so long that `Status` and `Interrupt` would queue for many seconds. A stream that rests
between reads gets more text with each, for about the same cost.
"""

import asyncio
import random
import time

PROBE_SECONDS = 0.02
FEW_STREAMS = 128  # So few never make a round long, and are always read at once.
LATE_SECONDS = 0.003  # A timer that fires this late shows an overloaded loop.
SHORTEST_REST_SECONDS = 0.02
LONGEST_REST_SECONDS = 1.5


class Pacer:
    def __init__(self) -> None:
        self.streams = 0
        self._rest = 0.0
        self._is_probing = False
        self._probed = 0.0

    def wants_rest(self) -> bool:
        """Call it after each read."""
        if self.streams <= FEW_STREAMS:
            self._rest = 0.0
        elif not self._is_probing:
            self._is_probing = True
            due = time.monotonic() + PROBE_SECONDS
            asyncio.get_running_loop().call_later(PROBE_SECONDS, self._adjust, due)
        return self._rest >= SHORTEST_REST_SECONDS

    async def rest(self, transport: asyncio.Transport) -> None:
        transport.pause_reading()
        try:
            # Uneven, so that streams which began together are not all read in one round.
            await asyncio.sleep(self._rest * random.uniform(0.5, 1))
        finally:
            if not transport.is_closing():
                transport.resume_reading()

    def _adjust(self, due: float) -> None:
        now = time.monotonic()
        if now - due > LATE_SECONDS:
            # It takes a few late probes in a row to begin, since one may be only a hiccup.
            self._rest = min(max(self._rest * 1.5, SHORTEST_REST_SECONDS / 3), LONGEST_REST_SECONDS)
        else:
            self._rest *= 0.5 ** (now - self._probed)  # Halved each second.
        self._is_probing, self._probed = False, now
