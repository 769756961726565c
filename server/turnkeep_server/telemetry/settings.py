"""What the standard OTEL_* variables ask for. The SDK reads the finer ones itself."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from urllib.parse import urlsplit

from turnkeep_server.base.errors import SetupError, quoted

_OTLP = "OTEL_EXPORTER_OTLP"
_FOR_SIGNALS = (_OTLP, f"{_OTLP}_TRACES", f"{_OTLP}_METRICS")
COMPRESSION_VARIABLES = tuple(f"{each}_COMPRESSION" for each in _FOR_SIGNALS)
COMPRESSIONS = ("gzip", "deflate")
_KNOWN = {
    "OTEL_TRACES_EXPORTER": ("otlp", "none"),
    "OTEL_METRICS_EXPORTER": ("otlp", "prometheus", "none"),
    **{f"{each}_PROTOCOL": ("grpc", "http/protobuf") for each in _FOR_SIGNALS},
    **dict.fromkeys(COMPRESSION_VARIABLES, (*COMPRESSIONS, "none")),
}


@dataclass(frozen=True, slots=True)
class Collector:
    over_grpc: bool
    endpoint: str | None  # None is the SDK's default.


@dataclass(frozen=True, slots=True)
class Destinations:
    traces: Collector | None = None
    metrics: Collector | None = None
    scrape: tuple[str, int] | None = None
    # The values that we lack. A platform often sets these variables for all its programs, so such
    # a value stops nothing.
    ignored: tuple[str, ...] = field(default=(), compare=False)


def destinations(environ: Mapping[str, str], metrics_listen: str | None) -> Destinations:
    given = {name: value.strip() for name, value in environ.items() if name.startswith("OTEL_")}
    given = {name: value for name, value in given.items() if value}
    if given.get("OTEL_SDK_DISABLED", "").lower() == "true":
        return Destinations()
    traces, metrics = _exporters(given, "TRACES"), _exporters(given, "METRICS")
    scrape = None
    if metrics_listen is not None:
        scrape = _address("telemetry.metrics_listen", metrics_listen)
    elif "prometheus" in metrics:
        host = given.get("OTEL_EXPORTER_PROMETHEUS_HOST", "localhost")
        port = given.get("OTEL_EXPORTER_PROMETHEUS_PORT", "9464")
        scrape = _address("OTEL_EXPORTER_PROMETHEUS_PORT", f"{host}:{port}")
    return Destinations(
        _collector(given, "TRACES") if "otlp" in traces else None,
        _collector(given, "METRICS") if "otlp" in metrics else None,
        scrape,
        tuple(_lacked(given)),
    )


def _exporters(given: Mapping[str, str], signal: str) -> list[str]:
    default = "otlp" if _setting(given, signal, "ENDPOINT") in given else "none"
    return _names(given.get(f"OTEL_{signal}_EXPORTER", default))


def _lacked(given: Mapping[str, str]) -> Iterator[str]:
    for variable, known in _KNOWN.items():
        for name in _names(given.get(variable, "")):
            if name and name not in known:
                yield f"{variable}: {quoted(name)} is not one of {', '.join(known)}"


def _names(value: str) -> list[str]:
    return [name.strip().lower() for name in value.split(",")]


def _setting(given: Mapping[str, str], signal: str, name: str) -> str:
    """The variable that applies: the signal's own, or else the one for all."""
    own = f"{_OTLP}_{signal}_{name}"
    return own if own in given else f"{_OTLP}_{name}"


def _collector(given: Mapping[str, str], signal: str) -> Collector:
    protocol = given.get(_setting(given, signal, "PROTOCOL"), "http/protobuf").lower()
    variable = _setting(given, signal, "ENDPOINT")
    endpoint = given.get(variable)
    if endpoint is not None:
        _check_endpoint(variable, endpoint, needs_scheme=protocol != "grpc")
        if protocol != "grpc" and variable == f"{_OTLP}_ENDPOINT":
            endpoint = f"{endpoint.rstrip('/')}/v1/{signal.lower()}"
    return Collector(protocol == "grpc", endpoint)


def _check_endpoint(variable: str, endpoint: str, *, needs_scheme: bool) -> None:
    try:
        url = urlsplit(endpoint)
    except ValueError:
        raise SetupError(f"{variable} is not a URL") from None
    if "@" in url.netloc:  # The exporters log their endpoint when it fails.
        raise SetupError(f"{variable} holds credentials; put them in {_OTLP}_HEADERS")
    if needs_scheme and url.scheme not in ("http", "https"):
        raise SetupError(f"{variable} must begin with http:// or https://")


def _address(source: str, address: str) -> tuple[str, int]:
    host, _, port = address.rpartition(":")
    if not (host and port.isdecimal() and int(port) <= 65535):
        raise SetupError(f"{source}: {quoted(address)} is not HOST:PORT")
    return host.strip("[]"), int(port)
