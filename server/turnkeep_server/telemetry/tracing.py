"""Samples traces and exports their spans, with OpenTelemetry's SDK."""

import random
from collections.abc import Mapping

from opentelemetry.context import Context
from opentelemetry.sdk.resources import Resource
from opentelemetry.sdk.trace import Event, ReadableSpan, TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor, SpanExporter
from opentelemetry.sdk.trace.sampling import Decision
from opentelemetry.sdk.util.instrumentation import InstrumentationScope
from opentelemetry.trace import (
    SpanContext,
    SpanKind,
    Status,
    StatusCode,
    TraceFlags,
    TraceState,
    get_current_span,
)
from opentelemetry.trace.propagation.tracecontext import TraceContextTextMapPropagator

from turnkeep_server.stored.v1.record_pb2 import TraceContext
from turnkeep_server.telemetry import content, conventions
from turnkeep_server.telemetry.settings import Collector
from turnkeep_server.telemetry.spans import Span

TRACESTATE_CHARACTERS = 512  # It is stored with each turn. A longer one is dropped.


class _HashedQuickly(Resource):
    """The exporter hashes each span's resource, and `Resource` does that by writing it as JSON."""

    def __hash__(self) -> int:
        return 0


class Tracer:
    """It builds finished spans itself: the SDK's tracer cannot end one that began elsewhere."""

    def __init__(self, collector: Collector, resource: Resource, *, capture_content: bool) -> None:
        self.captures_content = capture_content
        self._resource = _HashedQuickly(resource.attributes, resource.schema_url)
        self._scope = InstrumentationScope("turnkeep", schema_url=conventions.SCHEMA_URL)
        self._sampler = TracerProvider(resource=resource, shutdown_on_exit=False).sampler
        self._propagator = TraceContextTextMapPropagator()
        self._processor = BatchSpanProcessor(_exporter(collector))
        self._random = random.Random()
        self._sampled = TraceFlags(TraceFlags.SAMPLED)
        self._no_state = TraceState()
        self._no_error = Status()

    def new_span_id(self) -> bytes:
        return self._random.randbytes(8)

    def join(self, name: str, headers: Mapping[str, str]) -> tuple[TraceContext, bytes]:
        """A new span in the caller's trace or in a new one, and its parent's id."""
        context = self._propagator.extract(headers, Context()) if headers else Context()
        parent = get_current_span(context).get_span_context()
        trace_id = parent.trace_id or self._random.getrandbits(128)
        sampling = self._sampler.should_sample(context, trace_id, name, SpanKind.SERVER)
        state = parent.trace_state.to_header() if parent.trace_state else ""
        span = TraceContext(
            trace_id=trace_id.to_bytes(16),
            span_id=self.new_span_id(),
            sampled=sampling.decision is Decision.RECORD_AND_SAMPLE,
            state=state if len(state) <= TRACESTATE_CHARACTERS else "",
        )
        return span, parent.span_id.to_bytes(8) if parent.is_valid else b""

    def emit(self, span: Span) -> None:
        """Never waits: the span joins a bounded queue, which a thread sends."""
        own = span.context
        if not own.sampled:
            return
        trace_id = int.from_bytes(own.trace_id)
        state = TraceState.from_header([own.state]) if own.state else self._no_state

        def context(span_id: bytes, is_remote: bool) -> SpanContext:
            return SpanContext(trace_id, int.from_bytes(span_id), is_remote, self._sampled, state)

        status = self._no_error
        if span.error:
            span.attributes[conventions.ERROR_TYPE] = span.error
            why = content.clipped(span.why) if self.captures_content else ""
            status = Status(StatusCode.ERROR, why or span.error)
        finished = ReadableSpan(
            span.name,
            context(own.span_id, False),
            context(span.parent_id, span.kind == "SERVER") if span.parent_id else None,
            self._resource,
            span.attributes,
            [Event(each.name, timestamp=each.time * 1000) for each in span.moments],
            kind=SpanKind[span.kind],
            status=status,
            start_time=span.start * 1000,
            end_time=max(span.start, span.end) * 1000,
            instrumentation_scope=self._scope,
        )
        self._processor.on_end(finished)

    def close(self) -> None:
        """Blocks while it sends what is left."""
        self._processor.shutdown()  # type: ignore[no-untyped-call]


def _exporter(collector: Collector) -> SpanExporter:
    if collector.over_grpc:
        from opentelemetry.exporter.otlp.proto.grpc import trace_exporter as over_grpc

        return over_grpc.OTLPSpanExporter(collector.endpoint)
    from opentelemetry.exporter.otlp.proto.http import trace_exporter as over_http

    return over_http.OTLPSpanExporter(collector.endpoint)
