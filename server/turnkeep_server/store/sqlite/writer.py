"""The one thread that writes. Whatever piles up during a transaction shares the next."""

import asyncio
import sqlite3
import threading
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from queue import Empty, SimpleQueue
from typing import Any

from turnkeep import v1
from turnkeep_server.base.errors import Refusal
from turnkeep_server.store.failures import store_unavailable
from turnkeep_server.store.sqlite.clock import Clock
from turnkeep_server.store.sqlite.file import WAL_BYTES
from turnkeep_server.store.sqlite.releases import Progress, erase_piece
from turnkeep_server.store.sqlite.reserve import Reserve
from turnkeep_server.store.sqlite.transactions import Change, Transactions
from turnkeep_server.store.sqlite.wal import Wal

ERASE_SECONDS = 5.0  # How long a release waits for an outside reader to get out of the way.
_BATCH_JOBS = 256
# A transaction costs far more than a commit in it, so while commits overlap they wait for company:
# about as long as the event loop takes to bring as many again.
_GATHER_SECONDS_PER_JOB, _MOST_GATHER_SECONDS = 0.001, 0.01
_FIRST_RETRY_SECONDS = 0.005  # For a checkpoint that a reader blocked.
_LAST_RETRY_SECONDS = 0.5
_DISK_CHECK_SECONDS = 0.5
_SMALLEST_PIECE_BYTES = 16 << 10


@dataclass(slots=True)
class _Job:
    change: Change
    future: asyncio.Future[Any]
    erase_by: float | None
    result: Any = None
    error: Exception | None = None


class Writer:
    def __init__(self, db: sqlite3.Connection, path: Path, clock: Clock) -> None:
        self._reserve = Reserve(db, path)
        self._wal = Wal(db, path, self._reserve)
        self._transactions = Transactions(db, self._wal, self._reserve, clock)
        self._reserve.refill()
        self.is_full = self._transactions.is_full()
        self.on_fullness: Callable[[bool], None] = lambda _: None  # Called on the event loop.
        self._loop = asyncio.get_running_loop()
        self._jobs: SimpleQueue[_Job | None] = SimpleQueue()
        self._closed = False
        self._erasing: list[_Job] = []
        # What a release has yet to do, in order. A crash may have cut one short.
        self._leftovers: Progress | None = Progress()
        self._must_empty_wal = True
        self._next_batch = self._next_checkpoint = self._next_disk_check = 0.0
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
            if time.monotonic() >= self._next_disk_check:
                self._check_disk()

    def _serve_batch(self) -> bool:
        batch: list[_Job] = []
        stopping = False
        if (early := self._next_batch - time.monotonic()) > 0:
            time.sleep(early)
        with suppress(Empty):
            pause = max(self._next_checkpoint - time.monotonic(), 0)
            job = self._jobs.get(timeout=pause if self._must_empty_wal else _DISK_CHECK_SECONDS)
            while job is not None:
                batch.append(job)
                if len(batch) == _BATCH_JOBS or self._jobs.empty():
                    break
                job = self._jobs.get_nowait()
            stopping = job is None
        if batch:
            self._write(batch)
            if 1 < (overlapping := len(batch) + self._jobs.qsize()) < _BATCH_JOBS:
                gather = min(overlapping * _GATHER_SECONDS_PER_JOB, _MOST_GATHER_SECONDS)
                self._next_batch = time.monotonic() + gather
        done = []
        for job in batch:
            if job.erase_by is None or job.error:
                done.append(job)
            else:
                self._erasing.append(job)
                self._leftovers = self._leftovers or Progress()
                self._must_empty_wal = True
                self._wal.owe_rebuild()
        if any(isinstance(job.error, Refusal) for job in done):
            self._check_disk()
        self._report(done)
        return stopping

    def _write(self, batch: Sequence[_Job]) -> None:
        """Failures are rare, so a batch that fails is halved until the cause stands alone."""
        try:
            results = self._transactions.run([job.change for job in batch])
        except Exception as error:
            reason = error.reason if isinstance(error, Refusal) else None
            if reason == v1.ERROR_REASON_STORE_UNAVAILABLE or len(batch) == 1:
                for job in batch:
                    job.error = error
                return
        else:
            for job, result in zip(batch, results, strict=True):
                job.result = result
            return
        self._write(batch[: len(batch) // 2])
        self._write(batch[len(batch) // 2 :])

    def _check_disk(self) -> None:
        self._next_disk_check = time.monotonic() + _DISK_CHECK_SECONDS
        self._reserve.refill()
        with suppress(sqlite3.Error, OSError, RuntimeError):  # The last is a loop that has closed.
            if (is_full := self._transactions.is_full()) != self.is_full:
                self.is_full = is_full
                self._loop.call_soon_threadsafe(lambda: self.on_fullness(is_full))

    def _tend_wal(self, stopping: bool) -> None:
        with suppress(sqlite3.Error, OSError):  # The commits are safe in the WAL meanwhile.
            self._must_empty_wal |= self._wal.is_too_big()
            if not self._must_empty_wal:
                self._wal.checkpoint_if_due()
        if stopping or (self._must_empty_wal and time.monotonic() >= self._next_checkpoint):
            self._empty_wal(stopping)

    def _erase_leftovers(self, to_the_end: bool) -> None:
        """One piece at a time, so that commits get their turn in between."""
        while self._leftovers is not None:
            size = min(max(self._reserve.within_reach() // 4, _SMALLEST_PIECE_BYTES), WAL_BYTES)
            piece = partial(erase_piece, piece_bytes=size, progress=self._leftovers)
            [self._leftovers] = self._transactions.run([piece])
            if not to_the_end:
                return

    def _empty_wal(self, last_chance: bool) -> None:
        try:
            self._erase_leftovers(last_chance)
            is_empty = self._wal.empty()
            if self._leftovers is not None:
                return
            is_empty = is_empty and self._wal.rebuild_if_small()
            obstacle = "" if is_empty else "another program is reading the file"
        except (sqlite3.Error, OSError, Refusal):
            obstacle = "the disk is full or failing"
        if self._erasing:
            self._transactions.forget_refusals()
            self._check_disk()
        done = self._erasing
        if obstacle:
            clock = time.monotonic()
            self._next_checkpoint = clock + self._retry_seconds
            self._retry_seconds = min(2 * self._retry_seconds, _LAST_RETRY_SECONDS)
            done = [job for job in done if last_chance or clock >= (job.erase_by or 0)]
            for job in done:
                job.error = store_unavailable(
                    f"the data is deleted, but its text is not yet erased: {obstacle}"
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
