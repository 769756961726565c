"""A fork: a copy of a session's finished turns, renumbered in a log of its own."""

from bisect import bisect_right
from collections.abc import Collection, Iterator

from google.protobuf.message import Message

from turnkeep import v1
from turnkeep_server.base.errors import Refusal, turn_not_found
from turnkeep_server.core.log import fold
from turnkeep_server.core.log.ledger import Ledger
from turnkeep_server.core.log.state import SessionState
from turnkeep_server.core.rules import calls, consults
from turnkeep_server.core.rules.change import Change
from turnkeep_server.stored.v1.record_pb2 import Control, Record, Snapshot

# These say how the source was run, and would rename, pause or stop the fork.
_LEFT_OUT = ("session_created", "session_updated", "state_changed")


def last_sequence(ledger: Ledger, through_turn_id: str) -> int:
    if through_turn_id and through_turn_id not in ledger.turns:
        raise turn_not_found(through_turn_id, "through_turn_id")
    spans = [ledger.turns[through_turn_id]] if through_turn_id else ledger.turns.values()
    if last := max((span.last for span in spans), default=0):
        return last
    text = f"{through_turn_id or 'no turn'} has {'not ' if through_turn_id else ''}ended yet"
    raise Refusal(v1.ERROR_REASON_TURN_NOT_FINISHED, f"{text}, and only finished turns are forked")


def finished_turns(ledger: Ledger, last: int) -> set[str]:
    """The ids of the turns that had ended by that sequence, and the empty id of events in none."""
    return {"", *(turn for turn, span in ledger.turns.items() if 0 < span.last <= last)}


class RequestedConfig:
    """Follows a log, to find the config that was last requested in it."""

    def __init__(self) -> None:
        self.config = v1.AgentConfig()
        self._waiting: dict[str, v1.AgentConfig] = {}

    def read(self, record: Record) -> None:
        if record.HasField("origin"):
            self.config = record.origin.config
        elif record.admission.HasField("config"):
            self._waiting[record.event.turn_id] = record.admission.config
        elif record.event.HasField("turn_started"):
            self.config = self._waiting.pop(record.event.turn_id, self.config)


class StoredFolder:
    """Follows a log, to find the snapshot that it ends with."""

    def __init__(self) -> None:
        self._session = SessionState("")
        self._has_transcript = False

    def read(self, record: Record) -> None:
        self._has_transcript |= bool(record.control.backend_session_id)
        if record.control.HasField("snapshot"):
            fold.keep_snapshot(self._session, record.control.snapshot)

    def whole(self) -> Snapshot | None:
        last = self._session.snapshot
        if not last.id:
            if self._has_transcript:
                raise consults.unsupported(
                    "can be forked only from a turn whose files were stored, "
                    "which this one's were not; run another turn, and fork that"
                )
            return None
        whole = Snapshot()
        whole.CopyFrom(last)
        whole.is_whole, whole.layer_ids[:] = True, self._session.layer_ids
        return whole


def blob_ids(message: Message) -> Iterator[str]:
    for field, value in message.ListFields():
        if field.name.endswith("blob_id"):
            yield value
        elif field.message_type is not None and not field.message_type.GetOptions().map_entry:
            for each in value if field.is_repeated else [value]:
                yield from blob_ids(each)


class Copier:
    """Copies records into a fork that has just been created."""

    def __init__(self, change: Change, finished: Collection[str]) -> None:
        self._change, self._fork, self._finished = change, change.root, finished
        self._first, self._own_config = self._fork.sequence, self._fork.config
        self._sources: list[int] = []
        self._changes: v1.Changes | None = None

    def copy(self, record: Record) -> set[str]:
        """Gives the ids of the blobs that the fork now needs."""
        event, fork = record.event, self._fork
        if event.turn_id not in self._finished or event.WhichOneof("kind") in _LEFT_OUT:
            return set()
        self._sources.append(event.sequence)
        event.ClearField("session_id")
        event.ClearField("sequence")
        if event.compacted.through_sequence:
            covered = bisect_right(self._sources, event.compacted.through_sequence)
            event.compacted.through_sequence = self._first + covered
        if event.HasField("turn_finished"):
            result = event.turn_finished.result
            result.session_id, result.last_sequence = fork.id, fork.sequence + 1
            if result.state == v1.AGENT_STATE_STOPPED:
                result.state = v1.AGENT_STATE_INTERRUPTED
            if result.HasField("changes"):
                self._changes = result.changes
        self._change.emit(
            fork,
            event.turn_id,
            event,
            provider=record.provider if record.HasField("provider") else None,
            output=record.output if record.HasField("output") else None,
            result_characters=record.result_characters,
            settlement=record.settlement if record.HasField("settlement") else None,
            message_fate=record.message_fate,
            input_refused=record.input_refused,
        )
        return set(blob_ids(event))

    def add_blob(self, blob_id: str, data: bytes) -> None:
        self._change.edits[self._fork.id].blobs[blob_id] = data

    def finish(self, snapshot: Snapshot | None) -> None:
        if snapshot is not None:
            changes = self._changes if snapshot.base_commit else None
            self._change.announce(self._fork, control=Control(snapshot=snapshot, changes=changes))
        why = "this session is a fork, and the call stays with its source"
        calls.abandon_background(self._change, self._fork, why)
        self._change.settled.clear()  # So that they start no turn. The next one is told.
        changed = v1.ConfigChanged(config=self._own_config)
        self._change.emit(self._fork, "", v1.Event(config_changed=changed))
