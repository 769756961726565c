"""Checkpoints the WAL, and keeps stray copies of rows out of the database file.

`secure_delete` zeroes a row where it lies. But when SQLite repacks a page, it leaves old copies
of rows in the page's unused middle, and those outlive a later delete. Every page reaches the file
through the WAL, so after each checkpoint we zero the unused middle of the pages that it copied.
The WAL is reused only after that, so a crash in between just makes it happen again.

The layouts are those of https://sqlite.org/fileformat2.html, sections 1.6 and 4.1.
"""

import os
import sqlite3
import struct
from pathlib import Path

from turnkeep_server.store.sqlite.file import BUSY_MILLISECONDS, WAL_BYTES

_WAL_HEADER = 32
_FRAME_HEADER = 24
_FRAMES_PER_READ = 512
_PAGE_HEADERS = {2: 12, 5: 12, 10: 8, 13: 8}  # The size of each kind of b-tree page's header.
_ROWS_PER_CHECKPOINT = 1000
_CHECKPOINT_BUSY_MILLISECONDS = 20  # Commits wait this long behind a checkpoint that is blocked.


class Wal:
    """For the writer's thread, between transactions."""

    def __init__(self, db: sqlite3.Connection, path: Path, descriptor: int) -> None:
        self._db = db
        self._path = Path(f"{path}-wal")
        self._descriptor = descriptor
        self._changes = db.total_changes

    def is_too_big(self) -> bool:
        """SQLite reuses the WAL only when nobody is reading it, which under load may be never."""
        return self._path.stat().st_size > WAL_BYTES

    def checkpoint_if_due(self) -> None:
        if self._db.total_changes - self._changes >= _ROWS_PER_CHECKPOINT:
            self._changes = self._db.total_changes
            self._checkpoint("PASSIVE")

    def empty(self) -> bool:
        """False if a reader is in the way."""
        self._db.execute("PRAGMA shrink_memory")  # Or cached pages would bring stray copies back.
        self._db.execute(f"PRAGMA busy_timeout = {_CHECKPOINT_BUSY_MILLISECONDS}")
        try:
            return self._checkpoint("FULL") and self._checkpoint("TRUNCATE")
        finally:
            self._db.execute(f"PRAGMA busy_timeout = {BUSY_MILLISECONDS}")

    def _checkpoint(self, mode: str) -> bool:
        [(busy, frames, copied)] = self._db.execute(f"PRAGMA wal_checkpoint({mode})").fetchall()
        if frames > 0 and copied == frames:
            self._zero_unused_space(frames)
        return not busy

    def _zero_unused_space(self, frames: int) -> None:
        self._db.execute("BEGIN IMMEDIATE")  # No other program may change a page meanwhile.
        try:
            [(page_bytes,)] = self._db.execute("PRAGMA page_size").fetchall()
            [(page_count,)] = self._db.execute("PRAGMA page_count").fetchall()
            zeroed = False
            for number in self._pages_with_strays(frames, page_bytes, page_count):
                offset = (number - 1) * page_bytes
                page = os.pread(self._descriptor, page_bytes, offset)
                if len(page) == page_bytes and (stray := stray_bytes(page, page_count)):
                    os.pwrite(self._descriptor, bytes(len(stray)), offset + stray.start)
                    zeroed = True
            if zeroed:
                os.fsync(self._descriptor)
        finally:
            self._db.rollback()

    def _pages_with_strays(self, frames: int, page_bytes: int, page_count: int) -> set[int]:
        frame = struct.Struct(f">I{_FRAME_HEADER - 4}x{page_bytes}s")
        found = set()
        with self._path.open("rb") as wal:
            wal.seek(_WAL_HEADER)
            for first in range(0, frames, _FRAMES_PER_READ):
                data = wal.read(min(frames - first, _FRAMES_PER_READ) * frame.size)
                latest = dict(frame.iter_unpack(data[: len(data) // frame.size * frame.size]))
                found |= {n for n, page in latest.items() if stray_bytes(page, page_count)}
        return found


def stray_bytes(page: bytes, page_count: int) -> range | None:
    """The unused middle of a b-tree page, unless it is all zeros."""
    kind = page[0]
    # Other pages begin with a page number, which in a huge file could pass for a kind.
    if kind not in _PAGE_HEADERS or kind <= page_count >> 24:
        return None
    cells, content_start = struct.unpack_from(">HH", page, 3)
    start = _PAGE_HEADERS[kind] + 2 * cells
    if start < content_start <= len(page) and page[start:content_start] != bytes(
        content_start - start
    ):
        return range(start, content_start)
    return None
