"""What goes into and comes out of a store. Times are microseconds since the Unix epoch."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from turnkeep_server.base import limits
from turnkeep_server.core.log.head import Head
from turnkeep_server.core.log.turn_index import TurnEntry
from turnkeep_server.core.rules.summaries.usage import UsageEntry
from turnkeep_server.core.rules.workers import QueuedCall
from turnkeep_server.store.outbox.rows import Outgoing
from turnkeep_server.stored.v1.record_pb2 import Origin

# Replays are listed under a parent that no request can name, and so in no ordinary list.
REPLAYS = "replays".ljust(limits.IDENTIFIER_BYTES + 1, ".")


@dataclass(slots=True)
class NewSession:
    session_key: str  # Empty, or unique to the owner.
    parent_id: str  # Empty for a root.
    labels: Mapping[str, str]
    user_id: str = ""

    @classmethod
    def of(cls, origin: Origin) -> "NewSession":
        parent_id = REPLAYS if origin.HasField("replay") else origin.parent_session_id
        return cls(origin.session_key, parent_id, dict(origin.labels), origin.user_id)


@dataclass(slots=True)
class Append:
    """New records for one session, and what `Store.sessions` needs to know of it afterwards."""

    session_id: str
    first_sequence: int
    records: Sequence[bytes]  # The first append has at least one.
    state: int
    state_time: int
    has_pending_approvals: bool
    config_sequence: int  # Of the record that holds the session's present config.
    summary: bytes
    blobs: Mapping[str, bytes]  # An id that the session already has is left as it is.
    # With the first append. With a later one, it replaces all that it holds.
    new: NewSession | None = None
    turns: Sequence[TurnEntry] = ()  # What the records add to the index of turns.
    usage: Sequence[UsageEntry] = ()  # And to the usage ledger.


@dataclass(slots=True)
class Receipt:
    """What came of the first call with a `request_id`."""

    request_id: str
    digest: bytes
    session_id: str
    turn_id: str
    released: bool = False  # Then only `request_id` is left.


@dataclass(slots=True)
class Commit:
    """One atomic change to a tree."""

    # The tree's head afterwards. The stored version must be one less; version 1 makes the tree.
    head: Head
    appends: Sequence[Append]  # May be empty. A parent comes before its children.
    # When a replica should claim the tree if none holds it: now, or its next deadline.
    wake_time: int | None = None
    receipt: Receipt | None = None
    # All of the tree's open worker calls, if they changed. Calls that stay keep their place.
    queued_calls: Sequence[QueuedCall] | None = None
    tallies: Mapping[str, int] = field(default_factory=dict)  # Added to its owner's, by name.
    # It ends a turn or a session and brings no new message, so a full disk must not refuse it.
    winds_down: bool = False
    outgoing: Outgoing | None = None


@dataclass(frozen=True, slots=True)
class ClaimRules:
    """Which of the trees that are due a server may take."""

    # How many trees one owner may have held, on all replicas together. None: any number.
    # It never stands in the way of taking over from a holder that is dead.
    max_running: int | None = None
    max_running_by_owner: Mapping[str, int] = field(default_factory=dict)
    home: str = ""
    # A tree whose home is another server is left to that server until it is this long overdue.
    patience: int = 0
    movable_patience: int = 0  # The same, for a tree whose folders any server can make again.

    def for_low_priority(self) -> "ClaimRules":
        by_owner = self.max_running_by_owner
        return replace(
            self,
            max_running=self.max_running and low_priority_share(self.max_running),
            max_running_by_owner={each: low_priority_share(by_owner[each]) for each in by_owner},
        )


def low_priority_share(places: int) -> int:
    """How full low-priority work may make a server, or an owner's quota.

    A tenth stays free, and one place from four up, so that a live message starts at once.
    """
    return places - (places + 6) // 10


ANY_TREE = ClaimRules()


@dataclass(frozen=True, slots=True)
class SessionQuery:
    owner: str | None  # None is every owner, for an operator. No index serves that.
    limit: int
    max_bytes: int  # Stop once the page is this big, though never before its first session.
    states: Sequence[int] = ()
    labels: Mapping[str, str] = field(default_factory=dict)
    has_pending_approvals: bool = False
    state_before: int | None = None
    parent_id: str = ""  # Empty: roots only.
    before_position: int | None = None
    user_id: str = ""
    # The rest are as of the session's last indexing.
    terms: Sequence[Sequence[str]] = ()  # It must have one from each of these groups.
    agent_id: str = ""
    start_time: int | None = None
    end_time: int | None = None

    @property
    def needs_index(self) -> bool:
        return bool(self.terms or self.agent_id) or (self.start_time, self.end_time) != (None, None)


@dataclass(slots=True)
class ListedSession:
    position: int  # Higher for a session that was made later; never reused.
    summary: bytes
    config_record: bytes
    holder: str  # Of its tree.


class TurnPlace(NamedTuple):
    """Turns are listed in the reverse of this order."""

    time: int  # When it was admitted.
    session: int  # Its session's position.
    sequence: int


@dataclass(frozen=True, slots=True)
class TurnQuery:
    owner: str | None  # None is every owner, for an operator.
    limit: int
    max_bytes: int  # Stop once the page is this big, though never before its first turn.
    states: Sequence[int] = ()
    reasons: Sequence[int] = ()
    labels: Mapping[str, str] = field(default_factory=dict)
    session_id: str = ""
    start_time: int | None = None
    end_time: int | None = None
    before: TurnPlace | None = None  # From an earlier page, and so before `end_time`.
    user_id: str = ""


@dataclass(slots=True)
class IndexedLog:
    """All of a session's turns, as read from its log."""

    session_id: str
    last_sequence: int
    turns: Sequence[TurnEntry]


@dataclass(slots=True)
class DraftPiece:
    """Part of a reply that is being written, for readers on other replicas."""

    message_id: str
    channel: int
    offset: int
    data: bytes


@dataclass(frozen=True, slots=True)
class WakeTimes:
    """The earliest time at which each may be due. None if none waits."""

    trees: int | None  # For `claim`, of those that are not suspects.
    schedules: int | None
    erasures: int | None
