"""Whether this server should be sent new work: its store answers and has room, and it stays."""

from collections.abc import Callable

import structlog

log = structlog.get_logger()


class Readiness:
    def __init__(self, now: Callable[[], int], report: Callable[[bool], None]) -> None:
        self._now = now
        self._report = report
        self._problems: set[str] = set()
        self.reachable_since = now()

    def store_answered(self) -> None:
        if self._set("unreachable", False):
            self.reachable_since = self._now()
            log.info("the store is back")

    def store_failed(self, why: str) -> None:
        if self._set("unreachable", True):
            log.warning("the store is unreachable", why=why)

    def disk_changed(self, is_full: bool) -> None:
        self._set("full", is_full)
        if is_full:
            log.warning("the store's disk is full; free some room, or release sessions")
        else:
            log.info("the store's disk has room again")

    def leave(self) -> None:
        self._set("leaving", True)

    def _set(self, problem: str, applies: bool) -> bool:
        """Returns whether that is news."""
        if (problem in self._problems) == applies:
            return False
        self._problems ^= {problem}
        self._report(not self._problems)
        return True
