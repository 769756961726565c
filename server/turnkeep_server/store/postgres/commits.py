"""Sends commits to the `write_commits` procedure. Those that pile up share a transaction."""

import asyncio
from collections import deque
from dataclasses import dataclass

import msgspec

from turnkeep_server.base.limits import MIB
from turnkeep_server.store.failures import user_being_erased
from turnkeep_server.store.postgres.pool import Pool, refusal_for
from turnkeep_server.store.rows import Append, Commit
from turnkeep_server.store.store import Conflict
from turnkeep_server.store.usage import values_of

CONNECTIONS = 2
_BATCH_COMMITS = 60  # Each is a subtransaction, and PostgreSQL slows down above 64 of those.
_BATCH_BYTES = 4 * MIB
_SLOWEST_BYTES_PER_SECOND = 2 * MIB
_CONFLICT = "23505"
_BEING_ERASED = "TK001"


class _Encoded:
    """A commit as JSON, with its records and blobs beside it as they are."""

    def __init__(self, commit: Commit) -> None:
        head = commit.head
        self.root_id = head.root_id
        self.pieces: list[bytes] = []
        self.size = 0
        appends = [self._append(append) for append in commit.appends]
        self.json = msgspec.json.encode(
            {
                "root_id": head.root_id,
                "owner": head.owner,
                "version": head.version,
                "generation": head.generation,
                "holder": head.holder,
                "crashes": head.crashes,
                "format": head.format,
                "home": head.home,
                "is_low_priority": head.is_low_priority,
                "tallies": commit.tallies,
                "wake_time": commit.wake_time,
                "appends": appends,
                "receipt": commit.receipt,
                "calls": commit.queued_calls,
                "outgoing": commit.outgoing,
                "size": self.size,
            }
        )

    def _append(self, append: Append) -> dict[str, object]:
        fields: dict[str, object] = {
            "session_id": append.session_id,
            "first_sequence": append.first_sequence,
            "state": append.state,
            "state_time": append.state_time,
            "approvals": append.has_pending_approvals,
            "config_sequence": append.config_sequence,
            "summary": append.summary,
            "records": [self._span(data) for data in append.records],
            "blobs": {blob_id: self._span(data) for blob_id, data in append.blobs.items()},
        }
        if append.turns:
            fields["turns"] = append.turns
        if append.usage:
            fields["usage"] = list(map(values_of, append.usage))
        if new := append.new:
            fields["parent_id"] = new.parent_id
            fields["session_key"] = new.session_key
            fields["user_id"] = new.user_id
            fields["labels"] = {key: value.encode() for key, value in new.labels.items()}
        return fields

    def _span(self, data: bytes) -> tuple[int, int]:
        self.pieces.append(data)
        self.size += len(data)
        return self.size - len(data), len(data)


@dataclass(slots=True)
class _Waiting:
    commit: _Encoded
    era: int | None  # None for a new tree, which rests on nothing that a failover could undo.
    future: asyncio.Future[None]

    def settle(self, error: Exception | None) -> None:
        if self.future.cancelled():
            return
        if error:
            self.future.set_exception(error)
        else:
            self.future.set_result(None)


class Committer:
    def __init__(self, pool: Pool, lease: int, replica: str) -> None:
        self._pool = pool
        self._lease = lease
        self._replica = replica
        self._waiting: deque[_Waiting] = deque()
        self._senders: list[asyncio.Task[None]] = []

    def submit(self, commit: Commit) -> asyncio.Future[None]:
        loop = asyncio.get_running_loop()
        era = self._pool.era if commit.head.version > 1 else None
        waiting = _Waiting(_Encoded(commit), era, loop.create_future())
        self._waiting.append(waiting)
        self._senders = [sender for sender in self._senders if not sender.done()]
        if len(self._senders) < CONNECTIONS:
            self._senders.append(loop.create_task(self._send_all()))
        return waiting.future

    async def close(self) -> None:
        if self._senders:
            await asyncio.wait(self._senders)
        await self._pool.close()

    async def _send_all(self) -> None:
        while batch := self._next_batch():
            try:
                outcomes = await self._send(batch)
            except Exception as error:
                # Those behind must not each wait out a time limit of their own.
                for waiting in (*batch, *self._waiting):
                    waiting.settle(error)
                self._waiting.clear()
            else:
                for waiting, outcome in zip(batch, outcomes, strict=True):
                    waiting.settle(_error_for(outcome))

    def _next_batch(self) -> list[_Waiting]:
        batch: list[_Waiting] = []
        size = 0
        while self._waiting and len(batch) < _BATCH_COMMITS and size < _BATCH_BYTES:
            batch.append(self._waiting.popleft())
            size += batch[-1].commit.size
        return sorted(batch, key=lambda waiting: waiting.commit.root_id)

    async def _send(self, batch: list[_Waiting]) -> list[str]:
        commits = [waiting.commit for waiting in batch]
        data = b"".join(piece for commit in commits for piece in commit.pieces)
        [(outcomes,)] = await self._pool.fetch(
            "CALL $routine.write_commits($1, $2, $3, $4, NULL)",
            self._lease,
            self._replica,
            f"[{b','.join(commit.json for commit in commits).decode()}]",
            data,
            extra_seconds=len(data) / _SLOWEST_BYTES_PER_SECOND,
            era=min((waiting.era for waiting in batch if waiting.era is not None), default=None),
        )
        return list(outcomes)


def _error_for(outcome: str) -> Exception | None:
    sqlstate, _, message = outcome.partition(" ")
    if not sqlstate:
        return None
    if sqlstate == _CONFLICT:
        return Conflict()
    if sqlstate == _BEING_ERASED:
        return user_being_erased()
    failure = f"a commit failed with SQLSTATE {sqlstate}: {message}"
    return refusal_for(sqlstate, message) or RuntimeError(failure)
