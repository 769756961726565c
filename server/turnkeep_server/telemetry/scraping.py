"""The port that Prometheus scrapes."""

import structlog
from prometheus_client import CollectorRegistry, ProcessCollector, start_http_server

from turnkeep_server.base.errors import SetupError

log = structlog.get_logger()


def process_registry() -> CollectorRegistry:
    """A new registry, with this process's CPU, memory and open files."""
    registry = CollectorRegistry()
    ProcessCollector(registry=registry)
    return registry


class ScrapePort:
    """It reads the registry in threads of its own."""

    def __init__(self, host: str, port: int, registry: CollectorRegistry) -> None:
        try:
            self._server, _ = start_http_server(port, host, registry)
        except (OSError, UnicodeError) as error:
            raise SetupError(f"Cannot serve metrics on {host}:{port}: {error}") from None
        log.info("serving metrics", address=f"{host}:{self._server.server_port}")

    def close(self) -> None:
        self._server.shutdown()
        self._server.server_close()
