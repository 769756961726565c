"""The database's clock, followed with this machine's monotonic one."""

import time


def ticks() -> int:
    return time.monotonic_ns() // 1000


class Clock:
    """It is never ahead of the database, so what it calls due now is due there too."""

    def __init__(self) -> None:
        self._offset: int | None = None

    def now(self) -> int:
        return ticks() + (self._offset or 0)

    def observe(self, asked: int, database_time: int) -> None:
        """`asked` is from `ticks`, before the query. A slow answer does not set the clock back."""
        lowest, highest = database_time - ticks(), database_time - asked
        if self._offset is None or not lowest <= self._offset <= highest:
            self._offset = lowest
