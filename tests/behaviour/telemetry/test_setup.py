import asyncio
import signal
import socket

import pytest

from turnkeep_server.base.errors import SetupError
from turnkeep_server.telemetry.settings import Collector, Destinations, destinations

ENDPOINT = "OTEL_EXPORTER_OTLP_ENDPOINT"
TRACES = "OTEL_EXPORTER_OTLP_TRACES_"


@pytest.mark.parametrize(
    ("environ", "expected"),
    [
        ({ENDPOINT: " ", "OTEL_SERVICE_NAME": "shop"}, Destinations()),
        ({ENDPOINT: "http://c", "OTEL_SDK_DISABLED": "True"}, Destinations()),
        (
            {ENDPOINT: "http://c/otlp/\n", "OTEL_TRACES_EXPORTER": "none"},
            Destinations(metrics=Collector(False, "http://c/otlp/v1/metrics")),
        ),
        ({"OTEL_TRACES_EXPORTER": "console,otlp"}, Destinations(Collector(False, None))),
        (
            {TRACES + "ENDPOINT": "http://c/in", TRACES + "PROTOCOL": "http/json"},
            Destinations(Collector(False, "http://c/in")),
        ),
        ({TRACES + "ENDPOINT": "http://c/in"}, Destinations(Collector(False, "http://c/in"))),
        (
            {"OTEL_TRACES_EXPORTER": "otlp", TRACES + "PROTOCOL": "grpc"},
            Destinations(Collector(True, None)),
        ),
        (
            {"OTEL_METRICS_EXPORTER": "otlp, prometheus"},
            Destinations(None, Collector(False, None), ("localhost", 9464)),
        ),
    ],
)
def test_the_standard_variables_choose_the_destinations(environ, expected):
    assert destinations(environ, None) == expected


@pytest.mark.parametrize(
    ("environ", "listen", "message"),
    [
        ({ENDPOINT: "c:4318"}, None, "must begin with http"),
        ({ENDPOINT: "http://me:pw@c"}, None, "holds credentials"),
        ({}, "9464", "metrics_listen.*HOST:PORT"),
    ],
)
def test_a_bad_setting_is_named(environ, listen, message):
    with pytest.raises(SetupError, match=message):
        destinations(environ, listen)


async def test_values_that_we_lack_are_named_and_stop_nothing(spawn):
    lacked = {
        "OTEL_TRACES_EXPORTER": "otlp,zipkin",
        "OTEL_METRICS_EXPORTER": "otlp,console",
        "OTEL_EXPORTER_OTLP_METRICS_PROTOCOL": "http/json",
        "OTEL_EXPORTER_OTLP_COMPRESSION": "zstd",
    }
    left_to_the_sdk = {
        "OTEL_PROPAGATORS": "xray,b3",
        "OTEL_TRACES_SAMPLER": "jaeger_remote",
        "OTEL_EXPERIMENTAL_RESOURCE_DETECTORS": "lacked",
        "OTEL_METRIC_EXPORT_INTERVAL": "0",
    }
    with socket.create_server(("127.0.0.1", 0)) as silent:
        to = {ENDPOINT: f"http://127.0.0.1:{silent.getsockname()[1]}", TRACES + "PROTOCOL": "grpc"}
        server = await spawn(environ=lacked | left_to_the_sdk | to)
        assert (await server.api.status((await server.api.run()).session_id)).trace_id
    for variable in lacked:
        assert any(variable in line and '"warning"' in line for line in server.log)


async def test_a_taken_metrics_port_stops_start_up(serve):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        toml = f'[telemetry]\nmetrics_listen = "127.0.0.1:{taken.getsockname()[1]}"'
        with pytest.raises(SetupError, match=r"Cannot serve metrics.*in use"):
            await serve(toml)


async def test_with_nothing_configured_opentelemetry_is_not_imported(spawn):
    server = await spawn(environ={"PYTHONPROFILEIMPORTTIME": "1"})
    parent = [("traceparent", f"00-{'1' * 32}-{'2' * 16}-01")]
    result = await server.api.run(metadata=parent)
    assert (await server.api.status(result.session_id)).trace_id == ""
    assert any("turnkeep_server.telemetry.signals" in line for line in server.log)
    assert [line for line in server.log if "opentelemetry" in line or "prometheus" in line] == []


async def test_a_dead_collector_holds_up_neither_turns_nor_the_exit(spawn):
    # It accepts connections and never answers, and an export would outwait this test.
    with socket.create_server(("127.0.0.1", 0)) as silent:
        environ = {
            ENDPOINT: f"http://127.0.0.1:{silent.getsockname()[1]}",
            TRACES + "PROTOCOL": "grpc",
            "OTEL_EXPORTER_OTLP_TIMEOUT": "3600",
            "OTEL_BSP_MAX_QUEUE_SIZE": "4",
            "OTEL_BSP_MAX_EXPORT_BATCH_SIZE": "2",
            "OTEL_METRIC_EXPORT_INTERVAL": "20",
        }
        server = await spawn(environ=environ)
        for _ in range(10):
            assert (await server.api.run(timeout=20)).output == "echo: hi"
        async with asyncio.timeout(20):
            assert await server.signal(signal.SIGTERM) == 0
    assert 1 <= sum("Queue full" in line for line in server.log) <= 2
