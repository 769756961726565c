"""What the server needs from a database."""

from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Protocol

from turnkeep import v1
from turnkeep_server.core.log.head import Head
from turnkeep_server.core.rules.workers import QueuedCall
from turnkeep_server.store.agents import AgentTable
from turnkeep_server.store.erasures import ErasureTable
from turnkeep_server.store.memories import MemoryTable
from turnkeep_server.store.outbox.outbox import Outbox
from turnkeep_server.store.rows import (
    ANY_TREE,
    ClaimRules,
    Commit,
    DraftPiece,
    IndexedLog,
    ListedSession,
    Receipt,
    SessionQuery,
    TurnPlace,
    TurnQuery,
    WakeTimes,
)
from turnkeep_server.store.schedules import ScheduleTable
from turnkeep_server.store.search import SearchTable
from turnkeep_server.store.usage import UsageTable
from turnkeep_server.store.users import Users


class Conflict(Exception):
    """Nothing was written: the tree has changed or is gone, or the key or request id is taken."""


class Store(Protocol):
    """Any call may raise a `Refusal` for a store that is unavailable or full.

    A caller that is cancelled leaks nothing, and its write still happens whole or not at all.
    """

    @property
    def replica(self) -> str:
        """This server's name on the leases that it holds. No other process ever has it."""

    @property
    def cluster(self) -> "Cluster | None":
        """None if no other server can share this store, so that leases never expire."""

    @property
    def outbox(self) -> Outbox: ...

    @property
    def users(self) -> Users: ...

    @property
    def agents(self) -> AgentTable: ...

    @property
    def schedules(self) -> ScheduleTable: ...

    @property
    def memories(self) -> MemoryTable: ...

    @property
    def erasures(self) -> ErasureTable: ...

    @property
    def usage(self) -> UsageTable: ...

    @property
    def search(self) -> SearchTable: ...

    def now(self) -> int:
        """The database's clock, without a round trip."""

    def watch_disk(self, on_change: Callable[[bool], None]) -> None:
        """Tells whether the disk is full: now if it is, and then at each change."""

    async def commit(self, commit: Commit) -> None:
        """Returns once it is on disk. Naming this replica as the holder renews the lease."""

    async def head(self, session_id: str) -> Head | None:
        """The head of the tree that holds this session, root or not, with its `sequences`.

        Like `release`, it parses no record, so both work on a tree that cannot be folded.
        """

    async def records(self, session_id: str, after: int, limit: int, max_bytes: int) -> list[bytes]:
        """Up to `limit` records from `after + 1`: as many as fit `max_bytes`, but at least one."""

    async def blob(
        self, session_id: str, blob_id: str, offset: int = 0, size: int | None = None
    ) -> bytes | None:
        """None if there is no such blob; empty past its end."""

    async def blob_size(self, session_id: str, blob_id: str) -> int | None:
        """None if there is no such blob."""

    async def session_for_key(self, owner: str, session_key: str) -> str | None: ...

    async def receipt(self, owner: str, request_id: str) -> Receipt | None: ...

    async def sessions(self, query: SessionQuery) -> tuple[list[ListedSession], bool]:
        """A page of sessions, newest first, and whether there are more."""

    async def turns(self, query: TurnQuery) -> tuple[list[v1.TurnSummary], TurnPlace | None]:
        """A page of turns, newest first and, if there are more, the place of its last."""

    async def unindexed_logs(self, before: int | None, limit: int) -> list[tuple[int, str]]:
        """The positions and ids of root sessions with records that `turns` does not take in,
        because an older release wrote them. Newest first, from before that position."""

    async def index_logs(self, logs: Sequence[IndexedLog]) -> None:
        """Replaces these sessions' turns. It passes over one whose log has grown, or is gone."""

    async def release(self, root_id: str, version: int, tallies: Mapping[str, int]) -> None:
        """Deletes the tree at that version, or raises `Conflict`.

        Its receipts become released, and the tallies are added to its owner's.
        """

    async def forget_receipts(self, released_before: int) -> None: ...

    async def claim(
        self,
        limit: int,
        *,
        suspects: bool = False,
        rules: ClaimRules = ANY_TREE,
        low_limit: int | None = None,
    ) -> list[Head]:
        """Takes the leases of trees that are due, going round the owners in turn.

        A tree is due if nobody holds it and its wake time has come, or if its holder is dead,
        which also counts as a crash. Each claim raises the version and the generation. Trees
        in a format above `core.records.FORMAT` are left alone. `suspects` chooses between trees
        with at least `limits.SUSPECT_CRASHES` crashes, fewest first, and all the others.

        Among those others, trees of low priority come last. They are taken only while the claim
        has fewer than `low_limit` in all, and under `rules.for_low_priority()`.
        """

    async def wake_times(self) -> WakeTimes: ...

    async def occupancy(self, owner: str, *, is_low_priority: bool = False) -> tuple[int, bool]:
        """How many of the owner's trees are held, and whether a claim has had to leave one due
        that would come before a new tree of this priority."""

    async def tally(self, name: str, owner: str | None) -> int:
        """The sum of what commits have added under this name, for one owner or for all."""

    async def owners(self) -> list[str]:
        """Every owner that has a session."""

    async def hand_back(self, root_ids: Collection[str]) -> None:
        """Gives up those of these leases that this replica holds. They are due at once."""

    async def waiting_calls(
        self, owner: str, queue: str, worker_ids: Collection[str], limit: int
    ) -> list[QueuedCall]:
        """Calls that are not taken and that any worker, or one of these, may take; oldest first."""

    async def note_heartbeat(self, call_id: str) -> None:
        """Notes a heartbeat for a call that is taken. It need not reach the disk."""

    async def heartbeats(self, root_id: str) -> Mapping[str, int]:
        """When each of the tree's worker calls last had a sign of its worker, by call id.

        For a taken call, that is when it was taken or its last heartbeat. For one that waits for
        a certain worker, it is the latest of these over that worker's taken calls on the queue.
        """

    async def close(self) -> None: ...


class Listener(Protocol):
    """Hears what other replicas do. Any notice may be lost, so polls back each one up."""

    def trees_changed(self, root_ids: Collection[str]) -> None:
        """They were committed to, claimed, handed back or released."""

    def history_changed(self) -> None:
        """The database restarted or failed over, and may have lost commits. This is no notice: it
        comes before anything more is read from it or written to it, except behind a pooler."""

    def work_waiting(self) -> None:
        """A tree was left with no holder and a wake time less than a few seconds away."""

    def calls_waiting(self) -> None:
        """A call was queued for a worker."""

    def drafts_wanted(self, root_ids: Collection[str]) -> None: ...

    def drafts_changed(self, root_ids: Collection[str]) -> None: ...


class Cluster(Protocol):
    """What replicas that share a store need besides."""

    @property
    def lease_seconds(self) -> float: ...

    def listen(self, listener: Listener) -> None: ...

    async def renew(self, root_ids: Collection[str]) -> Mapping[str, int]:
        """Extends those of these leases that this replica still holds; gives their generations.

        It never waits behind other queries, and is also called with none, to test the database.
        """

    async def versions(self, root_ids: Collection[str]) -> Mapping[str, int]:
        """The version of each of these trees that still exists."""

    def want_drafts(self, root_ids: Collection[str]) -> None:
        """Tells the holders of these trees that this replica has readers."""

    async def add_drafts(self, pieces: Mapping[str, Sequence[DraftPiece]]) -> None:
        """Adds pieces, by root id, and tells the others at once. A repeat is ignored, as is a
        piece for a tree that this replica does not hold."""

    async def drafts(self, root_id: str, known: Mapping[tuple[str, int], int]) -> list[DraftPiece]:
        """Those messages' pieces, by offset, but for the bytes of each channel that are known."""

    async def drop_drafts(self, message_ids: Collection[str]) -> None:
        """Deletes these replies' pieces. A claim or release deletes all of its tree's."""
