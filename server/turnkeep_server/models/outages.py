"""Notices that a model is down, and then lets only a probe through now and again."""

import time

from turnkeep_server.models.watchdog import Watchdog

# One session's failures may lie in its prompt, so they hold up no other.
SESSIONS_TO_AGREE = 3
LONGEST_PROBE_INTERVAL = 15.0


class Outage:
    def __init__(self, first_interval: float) -> None:
        self._first_interval = first_interval
        self._failing: set[str] = set()  # Sessions, since the last success.
        self._has_news = False
        self._since: float | None = None
        self._next_probe = 0.0
        self._probe: Watchdog | None = None

    def lets_through(self, waited: float) -> bool:
        """`waited` is how long the asking call has been postponed."""
        now = time.monotonic()
        if waited and not self._has_news:  # It met the outage before this server started.
            self._has_news, self._since = True, now - waited
        if self._probe is not None and self._probe.is_streaming:
            self.succeeded()  # Its reply may take minutes to end.
        if self._since is None:
            return True
        if now < self._next_probe:
            return False
        interval = max(self._first_interval, (now - self._since) / 4)
        self._next_probe = now + min(interval, LONGEST_PROBE_INTERVAL)
        return True

    def sent(self, call: Watchdog) -> None:
        if self._since is not None:
            self._probe = call

    def succeeded(self) -> None:
        self._has_news, self._since, self._probe = True, None, None
        self._failing.clear()

    def failed(self, session: str) -> None:
        self._has_news = True
        if self._since is None:
            self._failing.add(session)
            if len(self._failing) >= SESSIONS_TO_AGREE:
                self._since = time.monotonic()
                self._next_probe = self._since + self._first_interval
