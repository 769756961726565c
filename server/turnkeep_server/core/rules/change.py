"""One decision in the making: the records of a commit, and the state that they lead to."""

import hashlib
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from turnkeep import v1
from turnkeep_server.base import limits
from turnkeep_server.base.errors import Refusal
from turnkeep_server.core.log import blob_parts, fold, lifecycle, views
from turnkeep_server.core.log.branches import Branch, branch_of, lineage
from turnkeep_server.core.log.ledger import Ledger
from turnkeep_server.core.log.records import locate, set_time
from turnkeep_server.core.log.state import OpenCall, SessionState, Turn
from turnkeep_server.core.log.tree import Tree
from turnkeep_server.core.rules.configs.agents import Agents
from turnkeep_server.stored.v1.record_pb2 import Control, Record


@dataclass(frozen=True, slots=True)
class Heartbeats:
    """Workers' heartbeats, which are kept beside the log."""

    read_time: int = 0
    times: Mapping[str, int] = field(default_factory=dict)  # By call id.
    audible_since: int = 0  # Before this, no server may have been there to hear one.


@dataclass(slots=True)
class Circumstances:
    """All that the core is told about the world outside the log."""

    now: int
    agents: Agents
    generation: int  # The one that work started by this change runs under.
    can_run: bool  # This server has the lease or may take it, and may start more work.
    leased_elsewhere: bool
    # The text and reasoning so far of a reply, by its session's id and its own. None if this
    # server is not receiving it.
    draft: Callable[[str, str], tuple[str, str] | None]
    holds_lease: bool = False
    cannot_run_because: str = "capacity"
    revokes_lease: bool = False  # It takes the tree from a holder that has stopped answering.
    heartbeats: Heartbeats = field(default_factory=Heartbeats)


@dataclass(slots=True)
class Edit:
    """What a change does to one session."""

    state: SessionState
    records: list[Record] = field(default_factory=list)
    kinds: list[str] = field(default_factory=list)  # Of those records' events.
    encoded: list[bytes] = field(default_factory=list)
    blobs: dict[str, bytes] = field(default_factory=dict)
    batch: int = 0  # If it records what this session's CLI reported.


def blob_id_of(data: bytes) -> str:
    return f"blob_{hashlib.sha256(data).hexdigest()[:32]}"


class Change:
    """Works on copies, so a change that is refused or never stored leaves its tree as it was."""

    def __init__(self, tree: Tree, circumstances: Circumstances) -> None:
        self.tree = tree
        self.circumstances = circumstances
        self.now = circumstances.now
        self.agents = circumstances.agents
        self.edits: dict[str, Edit] = {}
        self.root_id = tree.root_id
        self.root = self.session(tree.root_id)
        self.moved: set[str] = set()  # The sessions in whose branches it has recorded something.
        self.wants_to_run = False  # Work could start, if only this server could run it.
        self.admits = False  # It brings a message that its sender can be told to hold back.
        self.progressed = False  # A model call, a tool call or a turn has finished.
        self.tallies = defaultdict[str, int](int)  # What it adds to its owner's, by name.
        self.ended: dict[str, tuple[Turn, v1.AgentResult]] = {}
        self.settled: list[tuple[SessionState, Turn, OpenCall, v1.ToolResult]] = []
        self.taken_over: tuple[Turn, bool] | None = None  # True if its last server crashed.

    @property
    def is_first(self) -> bool:
        """Whether this change makes the tree."""
        return not self.tree.sessions

    def session(self, session_id: str) -> SessionState:
        if session_id not in self.edits:
            folded = self.tree.sessions.get(session_id)
            state = folded.state.copy() if folded else SessionState.new(session_id)
            self.edits[session_id] = Edit(state)
        return self.edits[session_id].state

    def branch(self, session_id: str) -> Branch:
        if session_id in self.moved:
            return branch_of(self.session(session_id), self)
        return self.tree.branch(session_id)

    def records(self) -> Iterator[Record]:
        return (record for edit in self.edits.values() for record in edit.records)

    def commanded(self, session_id: str) -> SessionState:
        """The session that a caller's command is for."""
        if session_id != self.tree.root_id:
            text = f"this is a subagent's session; send commands to its root, {self.tree.root_id}"
            raise Refusal(v1.ERROR_REASON_SUBAGENT_SESSION, text)
        return self.root

    def ledger(self, session: SessionState) -> Ledger:
        """The session's past, without this change."""
        folded = self.tree.sessions.get(session.id)
        return folded.ledger if folded else Ledger()

    def may_start_work(self) -> bool:
        self.wants_to_run |= not self.circumstances.can_run
        return self.circumstances.can_run

    def emit(self, session: SessionState, turn_id: str, event: v1.Event, **private: Any) -> None:
        """Appends an event, with the fields of `Record` that go beside it."""
        edit, kind = self.edits[session.id], event.WhichOneof("kind") or ""
        event.turn_id = turn_id
        set_time(event.time, max(self.now, session.update_time))
        record = Record(event=event, **private)
        if self.circumstances.holds_lease and not edit.records:
            record.generation, record.batch = self.circumstances.generation, edit.batch
        edit.encoded.append(record.SerializeToString())
        edit.records.append(record)
        edit.kinds.append(kind)
        locate(record.event, session.id, session.sequence + 1)
        fold.apply(session, kind, record)
        if session.id not in self.moved:
            self.moved.update(lineage(session.id, self))

    def announce(
        self,
        session: SessionState,
        *,
        pause_requested: bool | None = None,
        control: Control | None = None,
        wait_reason: str | None = None,
    ) -> None:
        """Appends `state_changed`, unless there is nothing new to say."""
        turn = session.active
        was_requested = turn is not None and turn.pause_requested
        requested = was_requested if pause_requested is None else pause_requested
        if control is not None and control.stop:
            session.stopped = True
        if turn is not None and control is not None and control.HasField("wait"):
            turn.wait = control.wait
        state = lifecycle.state_of(
            session, self.session, pause_requested=requested, can_run=self.circumstances.can_run
        )
        if state == lifecycle.QUEUED:
            wait_reason = session.wait_reason or self.circumstances.cannot_run_because
        elif wait_reason is None:
            wait_reason = session.wait_reason if turn is not None and turn.message_id else ""
        announced = (session.state, was_requested, session.wait_reason)
        if control is not None or (state, requested, wait_reason) != announced:
            changed = v1.StateChanged(
                state=state, pause_requested=requested, wait_reason=wait_reason
            )
            views.show_wait(changed, turn.wait if turn else None)
            event = v1.Event(state_changed=changed)
            turn_id = session.open_turns[0].id if session.open_turns else ""
            self.emit(session, turn_id, event, control=control)

    def store_blob(self, session: SessionState, data: bytes, mark: str = "") -> str:
        blob_id = blob_id_of(data) + mark
        self.edits[session.id].blobs[blob_id] = data
        return blob_id

    def store_parts(self, session: SessionState, parts: Sequence[bytes]) -> str:
        if len(parts) == 1:
            return self.store_blob(session, parts[0])
        stored = [(self.store_blob(session, part), len(part)) for part in parts]
        return self.store_blob(session, blob_parts.listing(stored), blob_parts.MARK)

    def store_text(self, session: SessionState, text: str) -> tuple[str, str]:
        """What an event shows of a text, and the blob that holds it if that is not all."""
        data = text.encode()
        if len(data) <= limits.INLINE_FIELD_BYTES:
            return text, ""
        return data[: limits.PREVIEW_BYTES].decode(errors="ignore"), self.store_blob(session, data)

    def store_json(self, session: SessionState, text: str, room: int) -> tuple[str, str]:
        """Like `store_text`, but cut JSON is of no use, so there is no preview."""
        data = text.encode()
        if len(data) <= min(room, limits.INLINE_FIELD_BYTES):
            return text, ""
        return "", self.store_blob(session, data)

    def store_attachments(
        self, session: SessionState, attachments: Iterable[v1.Attachment]
    ) -> list[v1.Attachment]:
        return [
            v1.Attachment(
                media_type=each.media_type,
                name=each.name,
                blob_id=each.blob_id or self.store_blob(session, each.data),
            )
            for each in attachments
        ]

    def adopt(self) -> None:
        """Makes the tree show this change. Call it once the change is stored."""
        for session_id, edit in self.edits.items():
            if edit.records:
                folded = self.tree.folded(session_id)
                folded.state = edit.state
                self.tree.remember(folded, edit.kinds, edit.records)
        self.tree.forget_branches(self.moved)
