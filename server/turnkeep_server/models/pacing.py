"""Finds the rate at which a throttling provider takes calls, and shares it among owners.

Calls go out freely until several are refused. They then pause, and go on just under the rate that
the provider was seen to take. That rate rises, slowly and then faster, until a call is refused
again or the limit is forgotten.
"""

import asyncio
import contextlib
import random
import time
from collections import Counter, deque

from turnkeep_server.base.places import Places

REFUSALS = 4  # Of the last ten calls. Some providers refuse a few at any rate.
MARGIN = 0.9
SLOWEST_RATE = 0.2  # Calls a second.
MEASURED_SECONDS = 10  # How far back the calls that it took are counted.
DOUBLING_SECONDS = 20.0
FORGET_SECONDS = 120.0
LINE_SECONDS = 3.0  # A call that would stand in line for longer waits as a row instead.
LONGEST_ROW_SECONDS = 30.0


class Pacing:
    def __init__(self, shortest_pause: float) -> None:
        self._shortest_pause = shortest_pause
        self._taken: deque[float] = deque(maxlen=1000)  # When calls were sent, but those refused.
        self._refusals: deque[bool] = deque(maxlen=10)
        self._slowed_at = self._resumes_at = self._next_send = -FORGET_SECONDS
        self._measured: float | None = None  # None until the pause is over.
        self._turnstile = Places(1)
        self._in_line = Counter[tuple[str, bool]]()
        self._booked_until: dict[tuple[str, bool], float] = {}

    @property
    def is_on(self) -> bool:
        return time.monotonic() < self._resumes_at + FORGET_SECONDS

    def sent(self) -> float:
        self._taken.append(now := time.monotonic())
        return now

    def succeeded(self) -> None:
        self._refusals.append(False)

    def refused(self, sent_at: float, retry_after: float) -> None:
        with contextlib.suppress(ValueError):
            self._taken.remove(sent_at)
        if sent_at <= self._slowed_at:
            return  # It was already on its way.
        self._refusals.append(True)
        now = time.monotonic()
        was_testing = self.is_on and self._measured and self._rate(now) > self._measured
        if was_testing or sum(self._refusals) >= REFUSALS:
            self._refusals.clear()
            self._booked_until.clear()
            self._slowed_at, self._measured = now, None
            self._resumes_at = self._next_send = now + max(retry_after, self._shortest_pause)

    async def wait_in_line(self, owner: str, is_low_priority: bool) -> float:
        """Returns 0 once the call may be sent, or else the seconds after which to come back."""
        line, now = (owner, is_low_priority), time.monotonic()
        is_short = self._in_line[line] < max(1, self._rate(now) * LINE_SECONDS)
        if is_short and self._resumes_at < now + LINE_SECONDS:
            self._in_line[line] += 1
            try:
                with contextlib.suppress(TimeoutError):
                    async with asyncio.timeout(2 * LINE_SECONDS):
                        await self._pass_turnstile(owner, is_low_priority)
                    return 0
            finally:
                self._in_line -= Counter([line])
        return self._book(line)

    async def _pass_turnstile(self, owner: str, is_low_priority: bool) -> None:
        with self._turnstile.in_line(owner, is_low_priority) as turn:
            await turn
            while (delay := self._next_send - time.monotonic()) > 0:  # noqa: ASYNC110
                await asyncio.sleep(delay)  # A refusal may put it off meanwhile.
            now = time.monotonic()
            self._measured = self._measured or self._measure()
            gap = 1 / self._rate(now)
            # Timers are late, so a call that is just behind the schedule stays on it.
            self._next_send = max(self._next_send, now - min(gap, 0.05)) + gap

    def _book(self, line: tuple[str, bool]) -> float:
        """Spreads those that wait as rows, so that they come back as fast as the line moves."""
        now = time.monotonic()
        first = max(now + LINE_SECONDS / 2, self._resumes_at)
        booked = max(self._booked_until.get(line, 0), first) + 1 / self._rate(now)
        if booked > first + LONGEST_ROW_SECONDS:
            return first - now + LONGEST_ROW_SECONDS * random.uniform(0.5, 1)
        self._booked_until[line] = booked
        return booked - now

    def _rate(self, now: float) -> float:
        climb = max(0, now - self._resumes_at) / DOUBLING_SECONDS
        return (self._measured or self._measure()) * MARGIN * (1 + climb**3)

    def _measure(self) -> float:
        """The calls taken in the run-up to the pause, over the time that they used up."""
        taken = [at for at in self._taken if at > self._slowed_at - MEASURED_SECONDS]
        seconds = self._resumes_at - taken[0] if taken else 1
        return max(SLOWEST_RATE, len(taken) / max(seconds, 1))
