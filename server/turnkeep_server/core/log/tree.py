"""A root session and its subagents' sessions, as folded from their logs."""

from collections.abc import Iterable
from dataclasses import dataclass, field

from turnkeep_server.core.log import fold
from turnkeep_server.core.log.branches import Branch, branch_of
from turnkeep_server.core.log.conversation.history import History
from turnkeep_server.core.log.ledger import Ledger
from turnkeep_server.core.log.state import SessionState
from turnkeep_server.stored.v1.record_pb2 import Record


@dataclass(slots=True)
class Folded:
    """One session. Its ledger and history grow with the log, so they take only stored records."""

    state: SessionState
    ledger: Ledger = field(default_factory=Ledger)
    history: History = field(default_factory=History)


class Tree:
    def __init__(self, root_id: str) -> None:
        self.root_id = root_id
        self.sessions: dict[str, Folded] = {}
        self.events = 0
        self.characters = 0  # That its histories hold.
        self._branches: dict[str, Branch] = {}

    @property
    def root(self) -> SessionState:
        return self.sessions[self.root_id].state

    def session(self, session_id: str) -> SessionState:
        return self.sessions[session_id].state

    def branch(self, session_id: str) -> Branch:
        if session_id not in self._branches:
            self._branches[session_id] = branch_of(self.session(session_id), self)
        return self._branches[session_id]

    def forget_branches(self, session_ids: Iterable[str]) -> None:
        for session_id in session_ids:
            self._branches.pop(session_id, None)

    def folded(self, session_id: str) -> Folded:
        if session_id not in self.sessions:
            self.sessions[session_id] = Folded(SessionState.new(session_id))
        return self.sessions[session_id]

    def replay(self, record: Record) -> None:
        folded = self.folded(record.event.session_id)
        kind = record.event.WhichOneof("kind") or ""
        fold.apply(folded.state, kind, record)
        self.remember(folded, [kind], [record])
        self._branches.clear()

    def remember(self, folded: Folded, kinds: list[str], records: list[Record]) -> None:
        before = folded.history.characters
        for kind, record in zip(kinds, records, strict=True):
            folded.ledger.apply(kind, record)
            folded.history.apply(kind, record)
        self.events += len(records)
        self.characters += folded.history.characters - before


def root_of(session_id: str) -> str:
    """A subagent's id is its root's, a dot, and its own part."""
    return session_id.partition(".")[0]
