"""Completes the `Session` that a caller is shown, with what its log does not hold."""

from google.protobuf.message import DecodeError

from turnkeep import v1
from turnkeep_server.base.limits import SECOND
from turnkeep_server.core.log import views
from turnkeep_server.core.log.records import micros, set_time
from turnkeep_server.core.log.state import SessionState
from turnkeep_server.engine.resident.live import LiveTree
from turnkeep_server.engine.upkeep.retention import replay_seconds
from turnkeep_server.store.rows import ListedSession
from turnkeep_server.stored.v1.record_pb2 import Record


class Views:
    def __init__(self, retention_seconds: float | None) -> None:
        self._retention = retention_seconds

    def of(self, live: LiveTree, session_id: str) -> v1.Session:
        return self.of_state(live.tree.session(session_id), live.head.holder)

    def of_state(self, state: SessionState, replica: str = "") -> v1.Session:
        return self._completed(views.summary_of(state), state.config, replica)

    def of_row(self, row: ListedSession) -> v1.Session:
        return self._completed(v1.Session.FromString(row.summary), _config_in(row), row.holder)

    def _completed(self, session: v1.Session, config: v1.AgentConfig, replica: str) -> v1.Session:
        session.config.CopyFrom(config)
        session.replica = replica
        kept = replay_seconds(self._retention) if session.is_replay else self._retention
        if kept and views.is_at_rest(session) and not session.parent_session_id:
            set_time(session.expire_time, micros(session.state_time) + round(kept * SECOND))
        return session


def _config_in(row: ListedSession) -> v1.AgentConfig:
    try:
        event = Record.FromString(row.config_record).event
    except DecodeError:  # One damaged session must not hide the others, nor itself.
        return v1.AgentConfig()
    is_changed = event.HasField("config_changed")
    return event.config_changed.config if is_changed else event.session_created.config
