"""A tree while it is in memory: its fold, its lease, its drafts and those who wait on it."""

import asyncio
from collections import deque
from dataclasses import dataclass, field

from turnkeep import v1
from turnkeep_server.base.errors import session_not_found
from turnkeep_server.core.log.head import Head
from turnkeep_server.core.log.tree import Folded, Tree
from turnkeep_server.core.rules.change import Change, Heartbeats
from turnkeep_server.core.rules.work import Work
from turnkeep_server.engine.draft import LiveDraft
from turnkeep_server.engine.memory import Claim

RECENT_EVENTS = 32
_BYTES_PER_EVENT = 200
_NOTABLE_RECORD_BYTES = 2000


@dataclass(eq=False)
class Lease:
    """This server's hold on a tree, for one generation."""

    generation: int
    # On the monotonic clock. Past it, no call starts until the database has renewed the lease.
    trusted_until: float
    # Until this is false, work that the log shows in flight is another generation's.
    recovering: bool = False
    broken: bool = False  # A decision with no caller failed, so the next one fails the turn.
    tasks: dict[Work, asyncio.Task[None]] = field(default_factory=dict)
    timer: asyncio.TimerHandle | None = None  # For the next deadline.


class LiveTree:
    def __init__(self, root_id: str) -> None:
        self.root_id = root_id
        self.lock = asyncio.Lock()  # Held for each read of the log and each decision.
        self.stale = True  # The store must be read before the next decision.
        self.gone = False  # It was released, or never existed.
        self.doubted = False  # The database has failed over, and may have lost what was folded.
        self.lease: Lease | None = None
        self.heartbeats = Heartbeats()
        self.pins = 0  # How many calls and tasks are using it.
        self.delta_readers = 0
        self._waiters: dict[asyncio.Future[None], None] = {}
        self.head = Head(root_id, owner="")
        self.tree = Tree(root_id)
        self.size = 0  # Of its log, in bytes.
        self.claim: Claim | None = None  # On the memory budget, while it is large and in use.
        self.blob_sizes: dict[str, int] = {}
        self._open_turns: dict[str, int] = {}  # The bytes of their messages' records.
        self.drafts: dict[str, LiveDraft] = {}
        self.recent: dict[str, deque[v1.Event]] = {}  # So readers that keep up need no query.

    def replace_with(self, other: "LiveTree") -> None:
        """Takes the other's fold. Readers of the old `tree` see that it was replaced."""
        self.head, self.tree, self.size = other.head, other.tree, other.size
        self.drafts, self.recent = {}, other.recent
        self._open_turns = other._open_turns

    def folded(self, session_id: str) -> Folded:
        if self.gone or session_id not in self.tree.sessions:
            raise session_not_found()
        return self.tree.sessions[session_id]

    def adopt(self, change: Change, head: Head) -> None:
        """Shows a change that has just been stored."""
        change.adopt()
        self.head = head
        for edit in change.edits.values():
            for record, data in zip(edit.records, edit.encoded, strict=True):
                self.note(record.event, len(data))
        self.align_drafts()
        self.wake()

    def note(self, event: v1.Event, size: int) -> None:
        """Counts a stored event toward the tree's size, and keeps it for readers that keep up."""
        self.size += size
        if size > _NOTABLE_RECORD_BYTES and event.HasField("user_message"):
            self._open_turns[event.turn_id] = self._open_turns.get(event.turn_id, 0) + size
        elif self._open_turns and event.HasField("turn_finished"):
            self._open_turns.pop(event.turn_id, None)
        if event.session_id not in self.recent:
            self.recent[event.session_id] = deque(maxlen=RECENT_EVENTS)
        self.recent[event.session_id].append(event)

    def footprint(self) -> int:
        """Roughly the bytes that it holds. A text is held twice: as it is, and encoded."""
        sessions = self.tree.sessions.values()
        texts = sum(self._open_turns.values()) + sum(each.history.characters for each in sessions)
        return 2 * texts + _BYTES_PER_EVENT * sum(each.state.sequence for each in sessions)

    def align_drafts(self) -> None:
        """Keeps one draft for each reply that the log says is being written."""
        drafts = {}
        for session_id, folded in self.tree.sessions.items():
            turn = folded.state.active
            if turn is not None and turn.message_id:
                draft = self.drafts.get(session_id)
                if draft is None or draft.message_id != turn.message_id:
                    draft = LiveDraft(turn.message_id, turn.id, self.wake)
                draft.frozen = False  # The log has moved on without storing it.
                drafts[session_id] = draft
        self.drafts = drafts

    def freeze_draft(self, message_id: str) -> tuple[str, str] | None:
        """The text and reasoning of a reply that this server is receiving, for a commit."""
        if self.lease is None or self.lease.recovering:
            return None
        drafts = (each for each in self.drafts.values() if each.message_id == message_id)
        return next((draft.freeze() for draft in drafts), None)

    def wake(self) -> None:
        waiters, self._waiters = self._waiters, {}
        for waiter in waiters:
            if not waiter.done():
                waiter.set_result(None)

    async def changed(self) -> None:
        """Returns after anything may have changed. Look first, with no await in between."""
        waiter = asyncio.get_running_loop().create_future()
        self._waiters[waiter] = None
        try:
            await waiter
        finally:
            self._waiters.pop(waiter, None)
