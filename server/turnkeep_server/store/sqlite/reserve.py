"""Keeps room on the disk, so that a store that is full can still start, end turns and be emptied.

The room is held by a side file, where no other program can take it. Besides `RESERVE_BYTES`, the
file holds what the database will grow by at its next checkpoint: a WAL that could not be copied
into the database would never give its own room back.
"""

import os
import shutil
import sqlite3
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from turnkeep_server.store.rows import Commit

RESERVE_BYTES = 2 << 20
_FOR_RELEASES = RESERVE_BYTES // 4
_STEP_BYTES = 64 << 10


def size_of(commit: Commit) -> int:
    return sum(len(data) for a in commit.appends for data in (*a.records, *a.blobs.values()))


def must_leave(commit: Commit) -> int:
    """How much of the reserve it may not use. A long answer leaves room for short interrupts."""
    if not commit.winds_down:
        return RESERVE_BYTES
    return _FOR_RELEASES + min(size_of(commit), _FOR_RELEASES)


def file_size(path: Path) -> int:
    try:
        return path.stat().st_size
    except FileNotFoundError:
        return 0


def pragma(db: sqlite3.Connection, name: str) -> int:
    return int(db.execute(f"PRAGMA {name}").fetchall()[0][0])


def free_for_start(database: Path) -> None:
    """Opening a database takes a little room. The writer fills the reserve again."""
    if shutil.disk_usage(database.parent).free < RESERVE_BYTES:
        with suppress(FileNotFoundError):
            os.truncate(f"{database}.reserve", 0)


class Reserve:
    """For the writer's thread."""

    def __init__(self, db: sqlite3.Connection, database: Path) -> None:
        self._db = db
        self._database = database
        self._path = Path(f"{database}.reserve")
        self._page_bytes = pragma(db, "page_size")
        self._filler = os.urandom(_STEP_BYTES)  # Zeros take no room where a disk compresses.
        # The two files' sizes, so that few transactions need look. Each `refill` looks again.
        self._held = self._stored = 0

    def growth(self) -> int:
        """What the next checkpoint will add to the file, with the open transaction if any."""
        size = pragma(self._db, "page_count") * self._page_bytes
        return max(size - file_size(self._database), 0)

    def unused(self) -> int:
        """The room inside the database that deleted rows have left."""
        return pragma(self._db, "freelist_count") * self._page_bytes

    def used(self) -> int:
        return pragma(self._db, "page_count") * self._page_bytes - self.unused()

    def within_reach(self) -> int:
        """The disk's free room and the reserve together."""
        return shutil.disk_usage(self._database.parent).free + file_size(self._path)

    def hold(self, size: int) -> None:
        """Holds at least this much besides the growth, or raises `OSError`."""
        pages = pragma(self._db, "page_count") * self._page_bytes
        if size + max(pages - self._stored, 0) <= self._held:
            return
        self._held, self._stored = file_size(self._path), file_size(self._database)
        size += max(pages - self._stored, 0)
        if self._held < size:
            descriptor = os.open(self._path, os.O_WRONLY | os.O_APPEND | os.O_CREAT, 0o600)
            with open(descriptor, "ab", buffering=0) as file:
                while file.tell() < size:
                    file.write(self._filler)

    def refill(self) -> None:
        """Brings it to its proper size, as far as the disk allows."""
        with suppress(OSError, sqlite3.Error):
            self._shrink_to(RESERVE_BYTES + self.growth())
            self.hold(RESERVE_BYTES)

    @contextmanager
    def lent(self, size: int) -> Iterator[None]:
        """Frees this much of it for the moment, if the disk has less than that to spare."""
        if size and shutil.disk_usage(self._database.parent).free < size + _STEP_BYTES:
            self._shrink_to(file_size(self._path) - size - _STEP_BYTES)
        try:
            yield
        finally:
            self.refill()

    def _shrink_to(self, size: int) -> None:
        self._held = 0
        if file_size(self._path) > (size := max(size, 0)):
            os.truncate(self._path, size)
