"""The log's records, and the units that they are written in."""

from google.protobuf.duration_pb2 import Duration
from google.protobuf.timestamp_pb2 import Timestamp

from turnkeep import v1
from turnkeep_server.base.limits import SECOND
from turnkeep_server.core.rules import merging
from turnkeep_server.stored.v1.record_pb2 import Record

# The newest format that this server can fold.
FORMAT = 2


def format_for(record: Record) -> int:
    """The oldest format whose servers understand the record.

    Protobuf skips unknown fields silently, so a server leaves a tree of a newer format alone. A
    tree that uses nothing new keeps its format, and both releases serve it during a deploy.
    """
    if record.message_fate or record.control.HasField("reservation"):
        return 2
    if record.HasField("origin") or record.HasField("admission"):
        for config in (record.origin.config, record.admission.config):
            if merging.adds_to_agent(config) or config.budget.HasField("max_model_calls"):
                return 2
    return 1


def parse_record(data: bytes, session_id: str, sequence: int) -> Record:
    record = Record.FromString(data)
    locate(record.event, session_id, sequence)
    return record


def locate(event: v1.Event, session_id: str, sequence: int) -> None:
    """Adds what is not stored in the record, because its row's key holds it."""
    event.session_id = session_id
    event.sequence = sequence


def set_time(field: Timestamp, time: int) -> None:
    field.seconds = time // SECOND
    field.nanos = time % SECOND * 1000


def micros(field: Timestamp | Duration) -> int:
    return field.seconds * SECOND + field.nanos // 1000
