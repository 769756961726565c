"""The store's time, which keeps its pace when somebody sets the system's clock.

Deadlines are stored as times, so a jump would fire them early or strand them. The store counts
the machine's uptime instead, and closes any gap to the system's clock gradually, or at once when
no turn is there to notice.
"""

import sqlite3
import time
from pathlib import Path
from typing import NamedTuple

import structlog

from turnkeep_server.base.limits import SECOND

log = structlog.get_logger()

_FASTER, _SLOWER = 0.01, 0.1  # A time-out that fires late does less harm than one that is early.
_DAY = 86_400 * SECOND


def system_time() -> int:
    return time.time_ns() // 1000


def uptime() -> int:
    """Counts the time asleep too. macOS has no BOOTTIME, but its MONOTONIC does so."""
    return time.clock_gettime_ns(getattr(time, "CLOCK_BOOTTIME", time.CLOCK_MONOTONIC)) // 1000


def boot_id() -> str:
    """Uptimes can be compared while this stays the same. Empty if the system does not tell."""
    try:
        return Path("/proc/sys/kernel/random/boot_id").read_text().strip()
    except OSError:
        return ""


class _Reading(NamedTuple):
    time: int
    uptime: int
    gap: int = 0  # How far the system's clock was ahead.

    def time_at(self, later_uptime: int) -> int:
        elapsed = later_uptime - self.uptime
        return self.time + elapsed + int(min(max(self.gap, -_SLOWER * elapsed), _FASTER * elapsed))


class Clock:
    """Any thread may call `now`."""

    def __init__(self, db: sqlite3.Connection) -> None:
        self._boot_id = boot_id()
        [(saved, saved_boot_id, saved_uptime)] = db.execute("SELECT * FROM clock").fetchall()
        if self._boot_id and self._boot_id == saved_boot_id and saved_uptime <= uptime():
            self._reading = _Reading(saved, saved_uptime)
        else:
            # After a reboot, a clock that was set forward looks just like time that has passed.
            self._reading = _Reading(max(system_time(), saved), uptime())
        self._saved_time: int = saved
        self._is_off = False

    def now(self) -> int:
        return self._reading.time_at(uptime())

    def save(self, db: sqlite3.Connection) -> None:
        """For the next server, which must not begin earlier than what this one has written."""
        now = self.now()
        db.execute(
            "UPDATE clock SET time = ?, boot_id = ?, uptime = ?", (now, self._boot_id, uptime())
        )
        self._saved_time = now

    def save_if_due(self, db: sqlite3.Connection) -> None:
        if abs(self.now() - self._saved_time) >= SECOND:
            self.save(db)

    def follow_system(self, *, may_jump: bool) -> None:
        at, target = uptime(), system_time()
        now = self._reading.time_at(at)
        if may_jump and abs(target - now) > SECOND:
            # A session's times never fall, so its next turn would get the difference as extra
            # time. Only a mistake of more than a day is worse than that.
            now = target if self._saved_time - target > _DAY else max(target, self._saved_time)
        self._reading = _Reading(now, at, target - now)
        was_off, self._is_off = self._is_off, abs(target - now) > 2 * SECOND
        if self._is_off and not was_off:
            log.warning(
                "the system's clock was set; the store's time will follow it gradually",
                seconds=round((target - now) / SECOND),
            )
