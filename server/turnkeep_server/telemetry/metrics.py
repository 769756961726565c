"""The metrics, and the ways out for them: OTLP, and a port for Prometheus to scrape."""

import asyncio
import time
from collections.abc import Awaitable, Callable, Coroutine, Iterable, Sequence

import structlog
from opentelemetry.metrics import CallbackOptions, Histogram, Observation
from opentelemetry.sdk.metrics import AlwaysOffExemplarFilter, MeterProvider
from opentelemetry.sdk.metrics.export import (
    MetricExporter,
    MetricReader,
    PeriodicExportingMetricReader,
)
from opentelemetry.sdk.resources import Resource

from turnkeep import v1
from turnkeep_server.base.errors import Refusal
from turnkeep_server.telemetry import conventions as names
from turnkeep_server.telemetry.settings import Collector, Destinations

log = structlog.get_logger()

LEARNED_MODELS = 50
MODEL_NAME_CHARACTERS = 128
LAG_PROBE_SECONDS = 0.25
GAUGE_SECONDS = 1.0
RETRIED = "RETRIED"

_SHORT = (0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10)
_LONG = (0.01, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60, 120, 300, 900, 3600)
_TOKENS = tuple(4**power for power in range(12))


class Metrics:
    def __init__(
        self, to: Destinations, resource: Resource, models: Iterable[str], *, opens_port: bool
    ) -> None:
        """`models` are those that the operator has named. They always get a label of their own."""
        self._labelled = set(models)
        self._most_labelled = len(self._labelled) + LEARNED_MODELS
        readers: list[MetricReader] = []
        self.registry = self._port = None
        if to.scrape:
            from opentelemetry.exporter.prometheus import PrometheusMetricReader

            from turnkeep_server.telemetry.scraping import ScrapePort, process_registry

            self.registry = registry = process_registry()
            readers.append(PrometheusMetricReader(scope_info_enabled=False, registry=registry))
            self._port = ScrapePort(*to.scrape, registry) if opens_port else None
        if to.metrics:
            readers.append(PeriodicExportingMetricReader(_exporter(to.metrics)))
        self._provider = MeterProvider(
            readers, resource, AlwaysOffExemplarFilter(), shutdown_on_exit=False
        )
        self._meter = meter = self._provider.get_meter("turnkeep", schema_url=names.SCHEMA_URL)

        def histogram(name: str, unit: str, what: str, bounds: Sequence[float]) -> Histogram:
            return meter.create_histogram(
                name, unit, what, explicit_bucket_boundaries_advisory=bounds
            )

        self._turns = meter.create_counter("turnkeep.turns", "{turn}", "Turns that have ended")
        self._takeovers = meter.create_counter(
            "turnkeep.takeovers", "{turn}", "Running turns picked up from another server"
        )
        self._errors = meter.create_counter(
            "turnkeep.provider.errors", "{attempt}", "Failed attempts to call a model"
        )
        self._cost = meter.create_counter("turnkeep.cost.usd", "{USD}", "Spend on models")
        self._turn_time = histogram("turnkeep.turn.duration", "s", "From admission to end", _LONG)
        self._model_time = histogram(names.OPERATION_DURATION_METRIC, "s", "Model calls", _LONG)
        self._first_chunk = histogram(names.FIRST_CHUNK_METRIC, "s", "Time to first token", _LONG)
        self._tokens = histogram(names.TOKEN_USAGE_METRIC, "{token}", "Tokens a call", _TOKENS)
        self._rpcs = histogram(names.RPC_DURATION_METRIC, "s", "RPCs", _LONG)
        self._commits = histogram("turnkeep.commit.duration", "s", "Commits to the store", _SHORT)
        self._lag = histogram("turnkeep.event_loop.lag", "s", "How late timers fire", _SHORT)
        self._attempts = meter.create_counter(
            "turnkeep.webhook.attempts", "{attempt}", "Attempts to deliver an event to a webhook"
        )
        self._delay = histogram("turnkeep.webhook.delay", "s", "From event to delivery", _LONG)
        self._times = meter.create_counter(
            "turnkeep.schedule.times", "{time}", "Times of schedules that have come"
        )
        # Prometheus sees no increase in a series that is born at 1.
        for cause in ("crash", "handover"):
            self._takeovers.add(0, {names.CAUSE: cause})
        for outcome in ("refused", "fault"):
            self._times.add(0, {names.OUTCOME: outcome})
        self._turns.add(0, {names.OUTCOME: "completed"})
        for fault in ("INTERNAL", "RECOVERY_EXHAUSTED"):
            self._turns.add(0, {names.OUTCOME: "failed", names.ERROR_TYPE: fault})

    def turn_ended(self, outcome: str, error: str, seconds: float) -> None:
        labels = {names.OUTCOME: outcome}
        self._turns.add(1, labels | {names.ERROR_TYPE: error} if error else labels)
        self._turn_time.record(max(seconds, 0), labels)

    def took_over(self, cause: str) -> None:
        self._takeovers.add(1, {names.CAUSE: cause})

    def committed(self, seconds: float) -> None:
        self._commits.record(seconds)

    def rpc_ended(self, labels: names.Attributes, seconds: float) -> None:
        self._rpcs.record(seconds, labels)

    def model_replied(
        self, model: str, usage: v1.Usage, seconds: float, first_chunk: float | None
    ) -> None:
        # Callers choose the names, so only some of those that prove real become labels.
        if len(self._labelled) < self._most_labelled and len(model) <= MODEL_NAME_CHARACTERS:
            self._labelled.add(model)
        labels = self._model_labels(model)
        self._model_time.record(seconds, labels)
        if first_chunk is not None:
            self._first_chunk.record(first_chunk, labels)
        self._used(usage, labels)

    def cli_answered(self, backend: str, usage: v1.Usage) -> None:
        self._used(usage, {names.OPERATION: names.INVOKE_AGENT, names.PROVIDER: backend})

    def _used(self, usage: v1.Usage, labels: dict[str, str]) -> None:
        self._tokens.record(usage.input_tokens, labels | {names.TOKEN_TYPE: "input"})
        self._tokens.record(usage.output_tokens, labels | {names.TOKEN_TYPE: "output"})
        if usage.cost_micros:
            self._cost.add(usage.cost_micros / 1e6, labels)

    def model_retried(self, model: str) -> None:
        self._errors.add(1, self._model_labels(model) | {names.ERROR_TYPE: RETRIED})

    def model_failed(self, model: str, error: str, seconds: float) -> None:
        labels = self._model_labels(model) | {names.ERROR_TYPE: error}
        self._errors.add(1, labels)
        self._model_time.record(seconds, labels)

    def _model_labels(self, name: str) -> dict[str, str]:
        provider, model = names.provider_and_model(name)
        label = model if name in self._labelled else names.OTHER
        return {names.OPERATION: names.CHAT, names.PROVIDER: provider, names.MODEL: label}

    def webhook_attempted(self, webhook: str, outcome: str, event_age: float) -> None:
        self._attempts.add(1, {names.WEBHOOK: webhook, names.OUTCOME: outcome})
        if outcome == "delivered":
            self._delay.record(max(event_age, 0), {names.WEBHOOK: webhook})

    def schedule_time_came(self, outcome: str) -> None:
        self._times.add(1, {names.OUTCOME: outcome})

    def gauge_turns(self, state: str, what: str, count: Callable[[], Awaitable[int]]) -> None:
        async def read() -> list[Observation]:
            return [Observation(await count())]

        self._gauge(f"turnkeep.turns.{state}", "{turn}", what, read)

    def gauge_webhooks(
        self,
        name: str,
        unit: str,
        what: str,
        webhooks: Sequence[str],
        measure: Callable[[str], Awaitable[float]],
    ) -> None:
        async def read() -> list[Observation]:
            return [Observation(await measure(each), {names.WEBHOOK: each}) for each in webhooks]

        self._gauge(f"turnkeep.webhook.{name}", unit, what, read)

    def _gauge(
        self,
        name: str,
        unit: str,
        what: str,
        read: Callable[[], Coroutine[None, None, list[Observation]]],
    ) -> None:
        """`read` runs on this event loop, only when a reader's thread asks for the value."""
        loop = asyncio.get_running_loop()

        def observe(_: CallbackOptions) -> list[Observation]:
            if loop.is_closed():
                return []
            asked = asyncio.run_coroutine_threadsafe(read(), loop)
            try:
                return asked.result(GAUGE_SECONDS)
            except (Refusal, TimeoutError):
                asked.cancel()
                return []  # The store is away, and no value is better than an old one.

        self._meter.create_observable_gauge(name, [observe], unit, what)

    async def watch_event_loop(self) -> None:
        while True:
            due = time.monotonic() + LAG_PROBE_SECONDS
            await asyncio.sleep(LAG_PROBE_SECONDS)
            self._lag.record(max(time.monotonic() - due, 0))

    def close(self) -> None:
        """Blocks while it sends the last values."""
        if self._port:
            self._port.close()
        try:
            self._provider.shutdown()
        except Exception as error:
            log.warning("could not send the last metrics", why=type(error).__name__)


def _exporter(collector: Collector) -> MetricExporter:
    if collector.over_grpc:
        from opentelemetry.exporter.otlp.proto.grpc import metric_exporter as over_grpc

        return over_grpc.OTLPMetricExporter(collector.endpoint)
    from opentelemetry.exporter.otlp.proto.http import metric_exporter as over_http

    return over_http.OTLPMetricExporter(collector.endpoint)
