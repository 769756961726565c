"""A root session and its subagents' sessions, as folded from their logs."""

from dataclasses import dataclass, field

from turnkeep_server.core.log import fold
from turnkeep_server.core.log.history import History
from turnkeep_server.core.log.ledger import Ledger
from turnkeep_server.core.log.state import SessionState
from turnkeep_server.stored.v1.record_pb2 import Record


@dataclass(slots=True)
class Folded:
    """One session. Its ledger and history grow with the log, so they take only stored records."""

    state: SessionState
    ledger: Ledger = field(default_factory=Ledger)
    history: History = field(default_factory=History)

    def remember(self, record: Record) -> None:
        kind = record.event.WhichOneof("kind") or ""
        self.ledger.apply(kind, record)
        self.history.apply(kind, record)


class Tree:
    def __init__(self, root_id: str) -> None:
        self.root_id = root_id
        self.sessions: dict[str, Folded] = {}

    @property
    def root(self) -> SessionState:
        return self.sessions[self.root_id].state

    def session(self, session_id: str) -> SessionState:
        return self.sessions[session_id].state

    def folded(self, session_id: str) -> Folded:
        if session_id not in self.sessions:
            self.sessions[session_id] = Folded(SessionState(session_id))
        return self.sessions[session_id]

    def replay(self, record: Record) -> None:
        folded = self.folded(record.event.session_id)
        fold.apply(folded.state, record)
        folded.remember(record)


def root_of(session_id: str) -> str:
    """A subagent's id is its root's, a dot, and its own part."""
    return session_id.partition(".")[0]
