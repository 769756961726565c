"""A span is described whole once it is over, so none can be left open or hold memory."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple

from turnkeep_server.stored.v1.record_pb2 import TraceContext
from turnkeep_server.telemetry.conventions import Attributes


class Moment(NamedTuple):
    name: str
    time: int


@dataclass(slots=True)
class Span:
    """Times are in microseconds since 1970."""

    name: str
    context: TraceContext
    parent_id: bytes  # Empty at the root of a trace.
    start: int
    end: int
    attributes: Attributes
    kind: Literal["INTERNAL", "SERVER", "CLIENT"] = "INTERNAL"
    error: str = ""  # Its `error.type`, if it failed.
    why: str = ""  # That error in words, which may quote a prompt or a result.
    moments: Sequence[Moment] = ()
