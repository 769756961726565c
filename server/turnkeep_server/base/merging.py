"""Merges a stream's tokens by the server's load: not at all when it is idle, and more as it fills.

Passing on a piece of text costs about the same however long it is. So on a busy server, a stream
that has just been served is held. It joins a line when it next has text, and one tick moves that
line for all streams.
"""

import asyncio
import time
from collections.abc import Callable
from itertools import islice
from weakref import WeakKeyDictionary

from turnkeep_server.base.limits import LONGEST_MERGE_SECONDS, MERGE_SECONDS_A_STREAM, UNMERGED_RATE

Release = Callable[[], None]

TICK_SECONDS = 0.004
# gRPC needs several rounds of the event loop to take in each new call, so rounds must stay short.
# Past the server's capacity, streams then wait longer, and each delta carries more text.
MOST_A_TICK = 40
_BURST_SECONDS = 0.1  # For so long, more than the unmerged rate still counts as idle.


class Merger:
    def __init__(self) -> None:
        self._quiet: dict[Release, tuple[Callable[[], bool], float]] = {}
        self._line: dict[Release, float] = {}
        self._spent_until = 0.0
        self.is_ticking = False

    def is_busy(self) -> bool:
        """Counts one more piece of text toward the load."""
        now = time.monotonic()
        debt = min(max(self._spent_until - now, 0) + 1 / UNMERGED_RATE, 2 * _BURST_SECONDS)
        self._spent_until = now + debt
        return debt > _BURST_SECONDS

    def hold(self, release: Release, has_text: Callable[[], bool]) -> None:
        """A stream that stays quiet is released too, since a slow one has nothing to merge."""
        if release not in self._line:
            self._quiet[release] = has_text, time.monotonic() + self._wait()
        if not self.is_ticking:
            self.is_ticking = True
            asyncio.get_running_loop().call_later(TICK_SECONDS, self._tick)

    def forget(self, release: Release) -> None:
        self._quiet.pop(release, None)
        self._line.pop(release, None)

    def _wait(self) -> float:
        held = len(self._quiet) + len(self._line)
        return min(held * MERGE_SECONDS_A_STREAM, LONGEST_MERGE_SECONDS)

    def _tick(self) -> None:
        quiet, line, now = self._quiet, self._line, time.monotonic()
        self.is_ticking = bool(quiet or line)
        if self.is_ticking:
            asyncio.get_running_loop().call_later(TICK_SECONDS, self._tick)
        due = now + self._wait() - TICK_SECONDS / 2
        for release, (has_text, until) in list(quiet.items()):
            if has_text():
                del quiet[release]
                line[release] = due
            elif now > until:
                del quiet[release]
                release()
        for release, due in list(islice(line.items(), MOST_A_TICK)):
            if due > now:
                break
            del line[release]
            release()


_mergers: WeakKeyDictionary[asyncio.AbstractEventLoop, Merger] = WeakKeyDictionary()


def merger() -> Merger:
    """The running loop's, since it is that loop's time which is shared out."""
    loop = asyncio.get_running_loop()
    return _mergers.get(loop) or _mergers.setdefault(loop, Merger())


async def once_all_are_ready() -> None:
    """Await it between making a message and writing it to a caller.

    A write leaves the processor's caches cold, so the streams of one tick all make theirs first.
    """
    if merger().is_ticking:
        await asyncio.sleep(0)
