"""Starts and stops traces and metrics. With neither, OpenTelemetry is never imported."""

import asyncio
import logging
import os
import threading
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import TYPE_CHECKING

import structlog

from turnkeep_server.telemetry.settings import COMPRESSION_VARIABLES, COMPRESSIONS, Destinations

if TYPE_CHECKING:
    from opentelemetry.sdk.resources import Resource

    from turnkeep_server.telemetry.metrics import Metrics
    from turnkeep_server.telemetry.tracing import Tracer

log = structlog.get_logger()

FLUSH_SECONDS = 1.5
_INSTANCE = "service.instance.id"


@dataclass(frozen=True, slots=True)
class Telemetry:
    tracer: "Tracer | None"
    metrics: "Metrics | None"

    async def close(self) -> None:
        """Sends what is left. Threads that a dead collector holds up are left to the exit."""
        parts = [part for part in (self.tracer, self.metrics) if part is not None]
        threads = [threading.Thread(target=part.close, daemon=True) for part in parts]
        deadline = time.monotonic() + FLUSH_SECONDS
        for thread in threads:
            thread.start()
        for thread in threads:
            await asyncio.to_thread(thread.join, max(deadline - time.monotonic(), 0))


def start_telemetry(
    to: Destinations,
    replica: str,
    models: Iterable[str],
    *,
    capture_content: bool,
    process: int | None = None,
) -> Telemetry | None:
    """`process` is this server's number under a supervisor, which then has the port to scrape."""
    for why in to.ignored:
        log.warning("a telemetry setting is ignored", why=why)
    if to == Destinations():
        return None
    # These would log a malformed header's secret, and any text that a caller puts in `tracestate`.
    logging.getLogger("opentelemetry.util.re").addFilter(_without_the_header)
    logging.getLogger("opentelemetry.trace.span").setLevel(logging.ERROR)
    _drop_unknown_compression()
    resource = _resource(replica, process)
    tracer = metrics = None
    if to.traces:
        from turnkeep_server.telemetry.tracing import Tracer

        with _unless_unusable("traces"):
            tracer = Tracer(to.traces, resource, capture_content=capture_content)
    if to.metrics or to.scrape:
        from turnkeep_server.telemetry.metrics import Metrics

        with _unless_unusable("metrics"):
            metrics = Metrics(to, resource, models, opens_port=process is None)
    return Telemetry(tracer, metrics) if tracer or metrics else None


@contextmanager
def _unless_unusable(signal: str) -> Iterator[None]:
    try:
        yield
    except (ValueError, OSError) as error:
        log.warning("an OTEL_* variable cannot be used", left_off=signal, why=str(error))


def _drop_unknown_compression() -> None:
    """The exporters read these for themselves, and gRPC's raises on a value that it lacks."""
    for variable in COMPRESSION_VARIABLES:
        if os.environ.get(variable, "").strip().lower() not in COMPRESSIONS:
            os.environ.pop(variable, None)


def _without_the_header(record: logging.LogRecord) -> bool:
    record.msg, record.args = (
        "an OTLP header is left out, since it is not a URL-encoded name=value",
        (),
    )
    return True


def _resource(replica: str, process: int | None) -> "Resource":
    from importlib.metadata import version

    from opentelemetry.sdk.resources import OTELResourceDetector, Resource

    ours = {
        "service.name": "turnkeep",
        "service.version": version("turnkeep"),
        _INSTANCE: replica,
    }
    given = OTELResourceDetector().detect()
    if process is not None and (instance := given.attributes.get(_INSTANCE)):
        # Under one id, the processes' counters would overwrite one another.
        given = given.merge(Resource({_INSTANCE: f"{instance!s}-{process}"}))
    return Resource.create(ours).merge(given)
