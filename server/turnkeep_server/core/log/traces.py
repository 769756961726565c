"""Where a turn stands in its trace. Span ids follow from the log, so every replica knows them."""

import hashlib

from turnkeep_server.core.log.state import Turn
from turnkeep_server.stored.v1.record_pb2 import TraceContext


def of_turn(turn: Turn) -> TraceContext | None:
    return turn.trace and _span_for(turn.trace, turn.id)


def of_call(turn: Turn, call_id: str) -> TraceContext | None:
    return turn.trace and _span_for(turn.trace, call_id)


def beside(parent: TraceContext, span_id: bytes) -> TraceContext:
    """Another span of the same trace."""
    return TraceContext(
        trace_id=parent.trace_id, span_id=span_id, sampled=parent.sampled, state=parent.state
    )


def _span_for(trace: TraceContext, name: str) -> TraceContext:
    return beside(trace, hashlib.sha256(name.encode()).digest()[:8])


def headers(span: TraceContext | None) -> dict[str, str]:
    """The W3C Trace Context headers for work that is done within that span."""
    if span is None:
        return {}
    parent = f"00-{span.trace_id.hex()}-{span.span_id.hex()}-{span.sampled:02x}"
    return {"traceparent": parent} | ({"tracestate": span.state} if span.state else {})


def log_id(span: TraceContext | None) -> dict[str, str]:
    return {} if span is None else {"trace_id": span.trace_id.hex()}
