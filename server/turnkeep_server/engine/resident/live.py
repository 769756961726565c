"""A tree while it is in memory: its fold, its lease, its drafts and those who wait on it."""

import asyncio
from collections import deque
from dataclasses import dataclass, field
from functools import partial

from turnkeep import v1
from turnkeep_server.base.errors import session_not_found
from turnkeep_server.core.log.branches import lineage
from turnkeep_server.core.log.head import Head
from turnkeep_server.core.log.tree import Folded, Tree
from turnkeep_server.core.rules.change import Change, Heartbeats
from turnkeep_server.core.rules.work import Work
from turnkeep_server.engine.resident.draft import LiveDraft
from turnkeep_server.engine.resident.memory import Claim
from turnkeep_server.stored.v1.record_pb2 import Record

RECENT_EVENTS = 32
_BYTES_PER_EVENT = 200
_NOTABLE_RECORD_BYTES = 2000
_NO_HEARTBEATS = Heartbeats()


@dataclass(eq=False)
class Lease:
    """This server's hold on a tree, for one generation."""

    generation: int
    # On the monotonic clock. Past it, no call starts until the database has renewed the lease.
    trusted_until: float
    # Until this is false, work that the log shows in flight is another generation's.
    recovering: bool = False
    broken: bool = False  # A decision with no caller failed, so the next one fails the turn.
    work: dict[str, dict[Work, asyncio.Task[None]]] = field(default_factory=dict)  # By session.
    tasks: set[asyncio.Task[None]] = field(default_factory=set)  # Those same tasks.
    timer: asyncio.TimerHandle | None = None  # For the next deadline.


class LiveTree:
    def __init__(self, root_id: str) -> None:
        self.root_id = root_id
        self.lock = asyncio.Lock()  # Held for each read of the log and each decision.
        self.stale = True  # The store must be read before the next decision.
        self.gone = False  # It was released, or never existed.
        self.doubted = False  # The database has failed over, and may have lost what was folded.
        self.lease: Lease | None = None
        self.heartbeats = _NO_HEARTBEATS
        self.pins = 0  # How many calls and tasks are using it.
        self.delta_readers = 0
        self._waiters: dict[str, dict[asyncio.Future[None], None]] = {}  # By session.
        # For each session, a count that rises with any news of it, or of a session below it.
        self.news: dict[str, int] = {}
        # Two ordered sets of sessions: those with events that `show_events` has yet to see, and
        # those with events that the lease's tasks may not match.
        self._unshown: dict[str, None] = {}
        self.unmatched: dict[str, None] = {}
        self.head = Head(root_id, owner="")
        self.tree = Tree(root_id)
        self.size = 0  # Of its log, in bytes.
        self.claim: Claim | None = None  # On the memory budget, while it is large and in use.
        self.blob_sizes: dict[str, int] = {}
        self._open_turns: dict[str, int] = {}  # The bytes of their messages' records.
        self.drafts: dict[str, LiveDraft] = {}
        self.frozen: list[str] = []  # The sessions whose drafts are, oldest first.
        self.recent: dict[str, deque[v1.Event]] = {}  # So readers that keep up need no query.

    def replace_with(self, other: "LiveTree") -> None:
        """Takes the other's fold. Readers of the old `tree` see that it was replaced."""
        self.head, self.tree, self.size = other.head, other.tree, other.size
        self.drafts, self.frozen, self.recent = {}, [], other.recent
        self._open_turns, self._unshown = other._open_turns, other._unshown
        self.unmatched = {}

    def folded(self, session_id: str) -> Folded:
        if self.gone or session_id not in self.tree.sessions:
            raise session_not_found()
        return self.tree.sessions[session_id]

    def adopt(self, change: Change, head: Head) -> None:
        """Shows a change that has just been stored."""
        change.adopt()
        self.head = head
        for session_id, edit in change.edits.items():
            if edit.records:
                self.note(session_id, edit.records, edit.encoded)
        self.show_events()
        if change.root.stopped:  # That ends the streams of its subagents too.
            self.wake()

    def note(self, session_id: str, records: list[Record], encoded: list[bytes]) -> None:
        """Counts stored events toward the tree's size, and keeps them for readers that keep up."""
        self._unshown[session_id] = None
        if session_id not in self.recent:
            self.recent[session_id] = deque(maxlen=RECENT_EVENTS)
        for record, data in zip(records, encoded, strict=True):
            event, size = record.event, len(data)
            self.size += size
            self.recent[session_id].append(event)
            if size > _NOTABLE_RECORD_BYTES and event.HasField("user_message"):
                self._open_turns[event.turn_id] = self._open_turns.get(event.turn_id, 0) + size
            elif self._open_turns and event.HasField("turn_finished"):
                self._open_turns.pop(event.turn_id, None)

    def footprint(self) -> int:
        """Roughly the bytes that it holds. A text is held twice: as it is, and encoded."""
        texts = sum(self._open_turns.values()) + self.tree.characters
        return 2 * texts + _BYTES_PER_EVENT * self.tree.events

    def show_events(self) -> None:
        """Brings drafts and readers up to the events that were noted, once those are all folded."""
        self.thaw()  # The log has moved on without storing them.
        for session_id in self._unshown:
            self._align_draft(session_id)
            self.tell_readers(session_id)
        self.unmatched |= self._unshown
        self._unshown.clear()

    def _align_draft(self, session_id: str) -> None:
        """Keeps a draft for just as long as the log says that its reply is being written."""
        turn, draft = self.tree.session(session_id).active, self.drafts.get(session_id)
        if turn is None or not turn.message_id:
            self.drafts.pop(session_id, None)
        elif draft is None or draft.message_id != turn.message_id:
            wake_readers = partial(self._tell, lineage(session_id, self.tree))
            self.drafts[session_id] = LiveDraft(turn.message_id, turn.id, wake_readers)

    def freeze_draft(self, session_id: str, message_id: str) -> tuple[str, str] | None:
        """The text and reasoning of a reply that this server is receiving, for a commit."""
        if self.lease is None or self.lease.recovering:
            return None
        draft = self.drafts.get(session_id)
        if draft is None or draft.message_id != message_id:
            return None
        if not draft.frozen:
            self.frozen.append(session_id)
        return draft.freeze()

    def thaw(self, keep: int = 0) -> None:
        """Lets the frozen drafts flow again, but for the oldest `keep`."""
        while len(self.frozen) > keep:
            session_id = self.frozen.pop()
            self.drafts[session_id].frozen = False
            self.tell_readers(session_id)

    def tell_readers(self, session_id: str) -> None:
        """Wakes those who wait on that session, or on one above it."""
        self._tell(lineage(session_id, self.tree))

    def _tell(self, session_ids: list[str]) -> None:
        for session_id in session_ids:
            self.news[session_id] = self.news.get(session_id, 0) + 1
            for waiter in self._waiters.pop(session_id, ()):
                if not waiter.done():
                    waiter.set_result(None)

    def wake(self) -> None:
        """Wakes all who wait on the tree."""
        if self._waiters:
            self._tell(list(self._waiters))

    async def changed(self, session_id: str = "") -> None:
        """Returns after anything may have changed, in the tree or from that session down.

        Look first, with no await in between.
        """
        session_id, waiter = session_id or self.root_id, asyncio.get_running_loop().create_future()
        waiters = self._waiters.setdefault(session_id, {})
        waiters[waiter] = None
        try:
            await waiter
        finally:
            if self._waiters.get(session_id) is waiters:  # It was cancelled, not woken.
                del waiters[waiter]
                if not waiters:
                    del self._waiters[session_id]
