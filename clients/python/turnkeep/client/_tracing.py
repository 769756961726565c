"""Carries W3C trace context, in programs that use OpenTelemetry. Others never import it."""

import sys
from collections.abc import Iterator, Mapping
from contextlib import contextmanager


def headers() -> tuple[tuple[str, str], ...]:
    """`traceparent` and `tracestate` of the current span, if there is one."""
    if "opentelemetry.trace" not in sys.modules:
        return ()
    from opentelemetry.trace.propagation.tracecontext import TraceContextTextMapPropagator

    carrier: dict[str, str] = {}
    TraceContextTextMapPropagator().inject(carrier)
    return tuple(carrier.items())


@contextmanager
def within(carrier: Mapping[str, str]) -> Iterator[None]:
    """Makes the span that `carrier` names the current one."""
    if not carrier or "opentelemetry.trace" not in sys.modules:
        yield
        return
    from opentelemetry import context
    from opentelemetry.trace.propagation.tracecontext import TraceContextTextMapPropagator

    token = context.attach(TraceContextTextMapPropagator().extract(dict(carrier)))
    try:
        yield
    finally:
        context.detach(token)
