"""The gRPC server: our services, with health and reflection."""

import asyncio
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager

import grpc
from grpc_health.v1 import health_pb2_grpc
from grpc_health.v1.health import SERVICE_NAME as HEALTH_SERVICE

from turnkeep_server.api.access.guard import Guard
from turnkeep_server.api.access.lanes import UNREAD_BYTES
from turnkeep_server.api.grpc.binding import bind
from turnkeep_server.api.grpc.health import Health, add_health
from turnkeep_server.api.grpc.reflection import add_reflection
from turnkeep_server.api.invoke import Invoker
from turnkeep_server.api.methods import Method
from turnkeep_server.base import limits
from turnkeep_server.base.errors import SetupError
from turnkeep_server.config.schema import TlsConfig

FAREWELL_SECONDS = 1.0  # For the last responses to reach their clients.
_OPTIONS = (
    ("grpc.max_receive_message_length", limits.REQUEST_BYTES),
    # Left to itself, gRPC takes in megabytes of each request before we have asked for any.
    ("grpc.http2.bdp_probe", 0),
    ("grpc.http2.lookahead_bytes", UNREAD_BYTES),
    ("grpc.enable_channelz", 0),  # We do not serve its counts.
    # Between these two, gRPC would refuse calls at random.
    ("grpc.max_metadata_size", limits.HEADER_BYTES),
    ("grpc.absolute_max_metadata_size", limits.HEADER_BYTES),
    # Clients may ping through a long wait.
    ("grpc.http2.min_ping_interval_without_data_ms", 5000),
    ("grpc.keepalive_permit_without_calls", 1),
    # And we ping them, to notice one that has vanished.
    ("grpc.keepalive_time_ms", 30_000),
    ("grpc.keepalive_timeout_ms", 20_000),
    ("grpc.http2.max_pings_without_data", 0),
    # Calls that arrive at once wait here for the event loop. gRPC drops some past 1,000 by default.
    ("grpc.server.max_pending_requests", 20_000),
    ("grpc.server.max_pending_requests_hard_limit", 30_000),
    ("grpc.server_max_unrequested_time_in_server", 300),  # Seconds; after that it cancels them.
)
_HEALTH_OPTIONS = (("grpc.max_receive_message_length", 4096),)


class GrpcServer:
    def __init__(
        self,
        methods: Sequence[Method],
        invoker: Invoker,
        guard: Guard,
        health: Health,
        *,
        shares_ports: bool,
    ) -> None:
        # It is on by default, and a second server would then share the port silently.
        self._sharing = ("grpc.so_reuseport", int(shares_ports))
        self._server = grpc.aio.server(options=(*_OPTIONS, self._sharing))
        self._health = health
        bind(self._server, methods, invoker)
        add_health(self._server, health.servicer)
        services = dict.fromkeys(method.service for method in methods)
        add_reflection(self._server, [*services, HEALTH_SERVICE], guard)

    async def start(self, address: str, credentials: grpc.ServerCredentials | None) -> str:
        """Returns the address with the port that it got."""
        address = _listen(self._server, address, credentials)
        await self._health.start()
        await self._server.start()
        return address

    @asynccontextmanager
    async def health_apart(self, address: str) -> AsyncIterator[str]:
        """Health alone, in plaintext. It answers through a drain, when the main port is shut."""
        server = grpc.aio.server(options=(*_HEALTH_OPTIONS, self._sharing))
        health_pb2_grpc.add_HealthServicer_to_server(self._health.servicer, server)
        address = _listen(server, address, None)
        await server.start()
        try:
            yield address
        finally:
            await server.stop(0)

    async def stop(self, grace: float = 0) -> None:
        """Sends clients elsewhere for new calls. A later call may shorten the grace."""
        await asyncio.shield(self._server.stop(grace + FAREWELL_SECONDS))


def tls_credentials(config: TlsConfig | None) -> grpc.ServerCredentials | None:
    if config is None:
        return None
    from turnkeep_server.api.grpc import tls  # It is slow to import.

    return tls.server_credentials(config)


def _listen(server: grpc.aio.Server, address: str, tls: grpc.ServerCredentials | None) -> str:
    try:
        port = server.add_secure_port(address, tls) if tls else server.add_insecure_port(address)
    except RuntimeError:
        also = ", or gRPC cannot use that kind of certificate" if tls else ""
        raise SetupError(f"Cannot listen on {address}: the port is in use{also}.") from None
    return f"{address.rpartition(':')[0]}:{port}"
