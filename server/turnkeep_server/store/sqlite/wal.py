"""Checkpoints the WAL, and rebuilds a small database so that nothing released is left in it."""

import sqlite3
from pathlib import Path

from turnkeep_server.store.sqlite.file import BUSY_MILLISECONDS, WAL_BYTES
from turnkeep_server.store.sqlite.reserve import Reserve, file_size

REBUILD_BYTES = 4 << 20  # Commits wait while the database is rebuilt, so it must be brief.
_ROWS_PER_CHECKPOINT = 1000
_MERGE_INDEX = "INSERT INTO session_terms (session_terms) VALUES ('optimize')"


class Wal:
    """For the writer's thread, between transactions."""

    def __init__(self, db: sqlite3.Connection, path: Path, reserve: Reserve) -> None:
        self._db = db
        self._path = Path(f"{path}-wal")
        self._reserve = reserve
        self._changes = db.total_changes
        self._is_stuck = False
        self.owe_rebuild()  # A crash may have cut one short.

    def is_too_big(self) -> bool:
        """SQLite reuses the WAL only when nobody is reading it, which under load may be never."""
        return file_size(self._path) > WAL_BYTES

    def reclaimable(self) -> int:
        """The room that emptying it would give back."""
        return 0 if self._is_stuck else file_size(self._path)

    def checkpoint_if_due(self) -> None:
        if self._db.total_changes - self._changes >= _ROWS_PER_CHECKPOINT:
            self._changes = self._db.total_changes
            self._checkpoint("PASSIVE")

    def empty(self, wait_milliseconds: int = 20) -> bool:
        """False if a reader stays in the way. Commits wait meanwhile."""
        self._is_stuck = True
        self._db.execute(f"PRAGMA busy_timeout = {wait_milliseconds}")
        try:
            self._is_stuck = not self._checkpoint("TRUNCATE")
        finally:
            self._db.execute(f"PRAGMA busy_timeout = {BUSY_MILLISECONDS}")
        return not self._is_stuck

    def owe_rebuild(self) -> None:
        self._owed = [_MERGE_INDEX, "VACUUM"]

    def rebuild_if_small(self) -> bool:
        """Follows `empty`. It too is false if a reader is in the way, and the next call goes on.

        `secure_delete` zeroes a row where it lies. But when SQLite repacks a page, it can leave
        an old copy of a row in the page's unused middle, and only VACUUM reaches those. And the
        index for searches keeps a deleted session's digests until it is merged.
        """
        if not self._owed:
            return True
        used = self._reserve.used()
        needed = used + used // 4  # For the WAL, which takes a copy of every page.
        if used > REBUILD_BYTES or needed > self._reserve.within_reach():
            self._owed.clear()
        while self._owed:
            with self._reserve.lent(needed):
                self._db.execute(self._owed.pop(0))
                if not self.empty():
                    return False
        return True

    def _checkpoint(self, mode: str) -> bool:
        with self._reserve.lent(self._reserve.growth()):
            [(busy, _, _)] = self._db.execute(f"PRAGMA wal_checkpoint({mode})").fetchall()
        return not busy
