"""A fork: a copy of a session's finished turns, renumbered in a log of its own."""

from bisect import bisect_right
from collections.abc import Iterator, Mapping, Sequence

from google.protobuf.message import Message

from turnkeep import v1
from turnkeep_server.core.change import Change
from turnkeep_server.core.errors import Refusal, quoted
from turnkeep_server.core.ledger import Ledger
from turnkeep_server.core.state import SessionState
from turnkeep_server.stored.v1.record_pb2 import Record

# These say how the source was run, and would rename, pause or stop the fork.
_LEFT_OUT = ("session_created", "state_changed")


def last_sequence(ledger: Ledger, through_turn_id: str) -> int:
    if through_turn_id and through_turn_id not in ledger.turns:
        text = f"this session has no turn {quoted(through_turn_id)}"
        raise Refusal(v1.ERROR_REASON_TURN_NOT_FOUND, text, field="through_turn_id")
    spans = [ledger.turns[through_turn_id]] if through_turn_id else ledger.turns.values()
    if last := max((span.last for span in spans), default=0):
        return last
    text = f"{through_turn_id or 'no turn'} has {'not ' if through_turn_id else ''}ended yet"
    raise Refusal(v1.ERROR_REASON_TURN_NOT_FINISHED, f"{text}, and only finished turns are forked")


def records_to_copy(ledger: Ledger, log: Sequence[Record]) -> list[Record]:
    """`log` is the source's, through the last turn to copy."""
    finished = {"", *(turn for turn, span in ledger.turns.items() if 0 < span.last <= len(log))}
    return [
        record
        for record in log
        if record.event.turn_id in finished and record.event.WhichOneof("kind") not in _LEFT_OUT
    ]


def requested_config(log: Sequence[Record]) -> v1.AgentConfig:
    """As it stood at the end of this log."""
    config, waiting = log[0].origin.config, {}
    for record in log:
        if record.admission.HasField("config"):
            waiting[record.event.turn_id] = record.admission.config
        elif record.event.HasField("turn_started"):
            config = waiting.pop(record.event.turn_id, config)
    return config


def blob_ids(message: Message) -> Iterator[str]:
    for field, value in message.ListFields():
        if field.name.endswith("blob_id"):
            yield value
        elif field.message_type is not None:
            for each in value if field.is_repeated else [value]:
                yield from blob_ids(each)


def copy_turns(
    change: Change, fork: SessionState, records: Sequence[Record], blobs: Mapping[str, bytes]
) -> None:
    change.edits[fork.id].blobs.update(blobs)
    sources = [record.event.sequence for record in records]
    first, own_config = fork.sequence, fork.config
    for record in records:
        event = v1.Event()
        event.CopyFrom(record.event)
        event.ClearField("session_id")
        event.ClearField("sequence")
        if event.compacted.through_sequence:
            covered = bisect_right(sources, event.compacted.through_sequence)
            event.compacted.through_sequence = first + covered
        if event.HasField("turn_finished"):
            result = event.turn_finished.result
            result.session_id, result.last_sequence = fork.id, fork.sequence + 1
            if result.state == v1.AGENT_STATE_STOPPED:
                result.state = v1.AGENT_STATE_INTERRUPTED
        change.emit(
            fork,
            event.turn_id,
            event,
            provider=record.provider if record.HasField("provider") else None,
            output=record.output if record.HasField("output") else None,
            result_characters=record.result_characters,
            settlement=record.settlement if record.HasField("settlement") else None,
        )
    change.emit(fork, "", v1.Event(config_changed=v1.ConfigChanged(config=own_config)))
