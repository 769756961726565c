"""Each owner's and end user's rate of calls and open streams, counted on this replica alone."""

import time
from collections import Counter, OrderedDict
from collections.abc import Iterator
from contextlib import contextmanager

from turnkeep import v1
from turnkeep_server.base.errors import Refusal

URGENT_PER_SECOND = 1000.0
RATES_KEPT = 100_000


class Pacing:
    def __init__(self) -> None:
        # When each lane will have paid for its calls so far. The least recently used comes first.
        self._paid_at: OrderedDict[tuple[str, str], float] = OrderedDict()
        self._open: Counter[tuple[str, str]] = Counter()

    def count_call(
        self, owner: str, rate: float, urgent_rpc: str = "", *, is_user: bool = False
    ) -> None:
        """A second's worth may come at once. Each urgent RPC is counted apart."""
        rate = max(rate, URGENT_PER_SECOND) if urgent_rpc and not is_user else rate
        lane, now = (owner, urgent_rpc), time.monotonic()
        owed = max(self._paid_at.get(lane, now) - now, 0)
        if (wait := owed - max(1 - 1 / rate, 0)) > 1e-6:
            text = f"you may make {rate:g} calls a second; slow down, and retry"
            raise Refusal(v1.ERROR_REASON_RATE_LIMIT, text, retry_after=wait + 0.001)
        self._paid_at[lane] = now + owed + 1 / rate
        self._paid_at.move_to_end(lane)
        while len(self._paid_at) > RATES_KEPT or next(iter(self._paid_at.values())) < now:
            self._paid_at.popitem(last=False)

    @contextmanager
    def stream(self, owner: str, pool: str, most: int | None) -> Iterator[None]:
        place = (owner, pool)
        if most is not None and self._open[place] >= most:
            text = f"you have {most:,} {pool} open on this server, which is the limit; end some"
            raise Refusal(v1.ERROR_REASON_STREAM_LIMIT, text, retry_after=1.0)
        self._open[place] += 1
        try:
            yield
        finally:
            self._open[place] -= 1
            if not self._open[place]:
                del self._open[place]
