"""The one thread that writes. Whatever piles up during a transaction shares the next."""

import asyncio
import sqlite3
import threading
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import groupby
from queue import Empty, SimpleQueue
from typing import Any

from turnkeep import v1
from turnkeep_server.core.errors import Refusal
from turnkeep_server.store.failures import store_full, store_unavailable
from turnkeep_server.store.rows import Commit
from turnkeep_server.store.sqlite.commits import write_commits
from turnkeep_server.store.sqlite.wal import Wal

Change = Commit | Callable[[sqlite3.Connection], Any]

ERASE_SECONDS = 5.0  # How long a release waits for an outside reader to get out of the way.
_BATCH_JOBS = 256
# A transaction costs far more than a commit in it, so while commits overlap they wait for company.
_GATHER_SECONDS = 0.003
_FIRST_RETRY_SECONDS = 0.005  # For a checkpoint that a reader blocked.
_LAST_RETRY_SECONDS = 0.5


def now() -> int:
    return time.time_ns() // 1000


def refusal_for(error: Exception) -> Exception:
    """The refusal for a failure of the disk or file. Any other error is given back as it is."""
    name = getattr(error, "sqlite_errorname", "")
    if name in ("SQLITE_FULL", "SQLITE_IOERR_SHMSIZE"):
        return store_full()
    if name and not name.startswith(("SQLITE_ERROR", "SQLITE_CONSTRAINT", "SQLITE_TOOBIG")):
        return store_unavailable(f"{error} ({name})")
    return error


@dataclass(slots=True)
class _Job:
    change: Change
    future: asyncio.Future[Any]
    erase_by: float | None
    result: Any = None
    error: Exception | None = None


class Writer:
    def __init__(self, db: sqlite3.Connection, wal: Wal) -> None:
        self._db = db
        self._wal = wal
        self._loop = asyncio.get_running_loop()
        self._jobs: SimpleQueue[_Job | None] = SimpleQueue()
        self._closed = False
        self._erasing: list[_Job] = []
        # A crash may have come between a release and its checkpoint.
        self._must_empty_wal = True
        self._next_batch = self._next_checkpoint = 0.0
        self._retry_seconds = _FIRST_RETRY_SECONDS
        self._thread = threading.Thread(target=self._run, name="sqlite-writer", daemon=True)
        self._thread.start()

    def submit(self, change: Change, *, erase: bool = False) -> asyncio.Future[Any]:
        """With `erase`, the future also waits until what was deleted has left both files."""
        if self._closed:
            raise store_unavailable("it is closed")
        future = self._loop.create_future()
        self._jobs.put(_Job(change, future, time.monotonic() + ERASE_SECONDS if erase else None))
        return future

    def stop(self) -> None:
        self._closed = True
        self._jobs.put(None)

    def join(self) -> None:
        self._thread.join()

    def _run(self) -> None:
        stopping = False
        while not stopping:
            stopping = self._serve_batch()
            self._tend_wal(stopping)

    def _serve_batch(self) -> bool:
        batch: list[_Job] = []
        stopping = False
        with suppress(Empty):
            pause = max(self._next_checkpoint - time.monotonic(), 0)
            job = self._jobs.get(timeout=pause if self._must_empty_wal else None)
            if (early := self._next_batch - time.monotonic()) > 0:
                time.sleep(early)
            while job is not None:
                batch.append(job)
                if len(batch) == _BATCH_JOBS:
                    break
                job = self._jobs.get_nowait()
            stopping = job is None
        if batch:
            self._write(batch)
            if 1 < len(batch) + self._jobs.qsize() < _BATCH_JOBS:
                self._next_batch = time.monotonic() + _GATHER_SECONDS
        done = []
        for job in batch:
            if job.erase_by is None or job.error:
                done.append(job)
            else:
                self._erasing.append(job)
                self._must_empty_wal = True
        self._report(done)
        return stopping

    def _write(self, batch: Sequence[_Job]) -> None:
        """Failures are rare, so a batch that fails is halved until the cause stands alone."""
        try:
            self._transact(batch)
            return
        except Exception as raised:
            error = refusal_for(raised)
        with suppress(sqlite3.Error):
            self._db.rollback()
        is_down = isinstance(error, Refusal) and error.reason == v1.ERROR_REASON_STORE_UNAVAILABLE
        if isinstance(error, Refusal) and not is_down:
            self._must_empty_wal = True  # That may be all the room there is.
        if is_down or len(batch) == 1:
            for job in batch:
                job.error = error
        else:
            self._write(batch[: len(batch) // 2])
            self._write(batch[len(batch) // 2 :])

    def _transact(self, batch: Sequence[_Job]) -> None:
        self._db.execute("BEGIN IMMEDIATE")
        for _, jobs in groupby(batch, lambda job: type(job.change)):
            commits = []
            for job in jobs:
                if isinstance(job.change, Commit):
                    commits.append(job.change)
                else:
                    job.result = job.change(self._db)
            write_commits(self._db, commits, now())
        self._db.execute("COMMIT")

    def _tend_wal(self, stopping: bool) -> None:
        with suppress(sqlite3.Error, OSError):  # The commits are safe in the WAL meanwhile.
            self._must_empty_wal |= self._wal.is_too_big()
            if not self._must_empty_wal:
                self._wal.checkpoint_if_due()
        if stopping or (self._must_empty_wal and time.monotonic() >= self._next_checkpoint):
            self._empty_wal(stopping)

    def _empty_wal(self, last_chance: bool) -> None:
        try:
            obstacle = "" if self._wal.empty() else "another program is reading the file"
        except (sqlite3.Error, OSError):
            obstacle = "the disk is full or failing"
        done = self._erasing
        if obstacle:
            clock = time.monotonic()
            self._next_checkpoint = clock + self._retry_seconds
            self._retry_seconds = min(2 * self._retry_seconds, _LAST_RETRY_SECONDS)
            done = [job for job in done if last_chance or clock >= (job.erase_by or 0)]
            for job in done:
                job.error = store_unavailable(
                    f"the session is deleted, but its text is not yet erased: {obstacle}"
                )
        else:
            self._retry_seconds = _FIRST_RETRY_SECONDS
        self._must_empty_wal = bool(obstacle)
        self._erasing = self._erasing[len(done) :]
        self._report(done)

    def _report(self, jobs: Sequence[_Job]) -> None:
        if jobs:
            with suppress(RuntimeError):  # The loop has closed, so nobody is waiting.
                self._loop.call_soon_threadsafe(_settle, jobs)


def _settle(jobs: Sequence[_Job]) -> None:
    for job in jobs:
        if job.future.cancelled():
            continue
        if job.error:
            job.future.set_exception(job.error)
        else:
            job.future.set_result(job.result)
