"""Runs the writer's transactions, on the disk's free room or, where they may, on the reserve."""

import errno
import sqlite3
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import groupby
from typing import Any

from turnkeep import v1
from turnkeep_server.base.errors import Refusal
from turnkeep_server.store.failures import store_full, store_unavailable
from turnkeep_server.store.rows import Commit
from turnkeep_server.store.sqlite.clock import Clock
from turnkeep_server.store.sqlite.commits import write_commits
from turnkeep_server.store.sqlite.file import FULL_DISK_ERRORS
from turnkeep_server.store.sqlite.reserve import RESERVE_BYTES, Reserve, must_leave, size_of
from turnkeep_server.store.sqlite.wal import Wal


@dataclass(frozen=True, slots=True)
class Growth:
    """A function that adds rows, and so must leave the reserve alone."""

    write: Callable[[sqlite3.Connection], object]

    def __call__(self, db: sqlite3.Connection) -> object:
        return self.write(db)


# Any other function only deletes or changes rows, so it may use all of the reserve.
Change = Commit | Callable[[sqlite3.Connection], Any]

# The store counts as full with less room than this beyond the reserve. After a refusal it needs
# room for what was refused, up to a limit, so that one huge request cannot make it full.
_LEAST_HEADROOM, _MOST_HEADROOM = 256 << 10, 4 << 20
_READER_MILLISECONDS = 200  # How long a write that needs the WAL's room waits for its readers.


def refusal_for(error: Exception) -> Exception:
    """The refusal for a failure of the disk or file. Any other error is given back as it is."""
    if isinstance(error, OSError):
        is_full = error.errno in (errno.ENOSPC, errno.EDQUOT)
        return store_full() if is_full else store_unavailable(str(error.strerror))
    name = getattr(error, "sqlite_errorname", "")
    if name in FULL_DISK_ERRORS:
        return store_full()
    if name and not name.startswith(("SQLITE_ERROR", "SQLITE_CONSTRAINT", "SQLITE_TOOBIG")):
        return store_unavailable(f"{error} ({name})")
    return error


def _must_leave(change: Change) -> int:
    if isinstance(change, Commit):
        return must_leave(change)
    return RESERVE_BYTES if isinstance(change, Growth) else 0


class Transactions:
    """For the writer's thread."""

    def __init__(self, db: sqlite3.Connection, wal: Wal, reserve: Reserve, clock: Clock) -> None:
        self._db = db
        self._wal = wal
        self._reserve = reserve
        self._clock = clock
        self._headroom = _LEAST_HEADROOM

    def run(self, changes: Sequence[Change]) -> list[Any]:
        """Makes all of the changes and gives their results, or makes none."""
        keep = max(map(_must_leave, changes))
        try:
            return self._transact(changes, lambda: self._reserve.hold(keep))
        except Refusal as refusal:
            if refusal.reason != v1.ERROR_REASON_STORE_FULL or len(changes) > 1:
                self._reserve.refill()
                raise
        size = size_of(changes[0]) if isinstance(changes[0], Commit) else 0
        try:
            return self._run_on_reserve(changes, size, keep)
        except Refusal:
            self._headroom = max(self._headroom, min(2 * size + _LEAST_HEADROOM, _MOST_HEADROOM))
            raise

    def is_full(self) -> bool:
        if self._room() + self._wal.reclaimable() < RESERVE_BYTES + self._headroom:
            return True
        self.forget_refusals()
        return False

    def forget_refusals(self) -> None:
        self._headroom = _LEAST_HEADROOM

    def _room(self) -> int:
        return self._reserve.within_reach() + self._reserve.unused() - self._reserve.growth()

    def _run_on_reserve(self, changes: Sequence[Change], size: int, keep: int) -> list[Any]:
        """The WAL may borrow all of the reserve, since emptying it gives that back."""
        self._empty_wal()
        if self._room() - size < keep:
            raise store_full()
        on_disk = self._reserve.within_reach()

        def check_room() -> None:
            if on_disk + self._reserve.unused() - self._reserve.growth() < keep:
                raise store_full()
            self._reserve.hold(0)

        with self._reserve.lent(RESERVE_BYTES + size):
            try:
                return self._transact(changes, check_room)
            finally:
                self._empty_wal()

    def _empty_wal(self) -> None:
        with suppress(sqlite3.Error, OSError):
            self._wal.empty(_READER_MILLISECONDS)

    def _transact(self, changes: Sequence[Change], check_room: Callable[[], None]) -> list[Any]:
        db, results = self._db, list[Any]()
        try:
            db.execute("BEGIN IMMEDIATE")
            rows_before = db.total_changes
            for _, group in groupby(changes, type):
                commits = []
                for change in group:
                    if isinstance(change, Commit):
                        commits.append(change)
                    results.append(None if isinstance(change, Commit) else change(db))
                write_commits(db, commits, self._clock.now())
            if db.total_changes != rows_before:
                self._clock.save_if_due(db)
                check_room()
            db.execute("COMMIT")
        except Exception as error:
            with suppress(sqlite3.Error):
                db.rollback()
            raise refusal_for(error) from None
        return results
