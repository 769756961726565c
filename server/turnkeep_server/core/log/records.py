"""The log's records, and the units that they are written in."""

from google.protobuf.duration_pb2 import Duration
from google.protobuf.timestamp_pb2 import Timestamp

from turnkeep import v1
from turnkeep_server.base.limits import SECOND
from turnkeep_server.stored.v1.record_pb2 import Record

# The newest format that this server can fold. `rules.heads.format_for` says which a tree needs.
FORMAT = 2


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
