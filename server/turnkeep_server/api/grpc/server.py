"""The gRPC server: our services, with health and reflection."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

import grpc
from grpc_health.v1 import health, health_pb2, health_pb2_grpc

from turnkeep.v1 import agent_runtime_pb2, tool_worker_pb2
from turnkeep_server.api.access.guard import Guard
from turnkeep_server.api.access.lanes import UNREAD_BYTES
from turnkeep_server.api.grpc.binding import bind
from turnkeep_server.api.grpc.health import add_health
from turnkeep_server.api.grpc.reflection import add_reflection
from turnkeep_server.api.handlers.catalog import CatalogRpcs
from turnkeep_server.api.handlers.control import ControlRpcs
from turnkeep_server.api.handlers.reads import ReadRpcs
from turnkeep_server.api.handlers.turns import TurnRpcs
from turnkeep_server.api.handlers.workers import ToolWorker
from turnkeep_server.api.observing import ObservedRpcs
from turnkeep_server.base import limits
from turnkeep_server.base.errors import SetupError
from turnkeep_server.sessions.manager import SessionManager

_HEADER_BYTES = 40 * limits.KIB  # A token of 32 KiB, and the rest.
_OPTIONS = (
    ("grpc.so_reuseport", 0),  # Or a second server would share the port silently.
    ("grpc.max_receive_message_length", limits.REQUEST_BYTES),
    # Left to itself, gRPC takes in megabytes of each request before we have asked for any.
    ("grpc.http2.bdp_probe", 0),
    ("grpc.http2.lookahead_bytes", UNREAD_BYTES),
    # Between these two, gRPC would refuse calls at random.
    ("grpc.max_metadata_size", _HEADER_BYTES),
    ("grpc.absolute_max_metadata_size", _HEADER_BYTES),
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
_HEALTH_OPTIONS = (("grpc.so_reuseport", 0), ("grpc.max_receive_message_length", 4096))


class AgentRuntime(TurnRpcs, ControlRpcs, ReadRpcs, CatalogRpcs):
    def __init__(self, manager: SessionManager) -> None:
        self._manager = manager


class ApiServer:
    def __init__(self, manager: SessionManager, guard: Guard) -> None:
        observed = [ObservedRpcs(manager.telemetry)] if manager.telemetry else []
        self._server = grpc.aio.server(options=_OPTIONS, interceptors=observed)
        self._health = health.aio.HealthServicer()
        runtime = agent_runtime_pb2.DESCRIPTOR.services_by_name["AgentRuntimeService"]
        bind(self._server, runtime, AgentRuntime(manager), guard)
        worker = tool_worker_pb2.DESCRIPTOR.services_by_name["ToolWorkerService"]
        bind(self._server, worker, ToolWorker(manager), guard)
        self._services = [runtime.full_name, worker.full_name]
        add_health(self._server, self._health)
        add_reflection(self._server, [*self._services, health.SERVICE_NAME], guard)

    async def start(self, address: str, credentials: grpc.ServerCredentials | None) -> str:
        """Returns the address with the port that it got."""
        address = _listen(self._server, address, credentials)
        await self._health.set("liveness", health_pb2.HealthCheckResponse.SERVING)
        await self.set_ready(True)
        await self._server.start()
        return address

    @asynccontextmanager
    async def health_apart(self, address: str) -> AsyncIterator[str]:
        """Health alone, in plaintext. It answers through a drain, when the main port is shut."""
        server = grpc.aio.server(options=_HEALTH_OPTIONS)
        health_pb2_grpc.add_HealthServicer_to_server(self._health, server)
        address = _listen(server, address, None)
        await server.start()
        try:
            yield address
        finally:
            await server.stop(0)

    async def set_ready(self, ready: bool) -> None:
        statuses = health_pb2.HealthCheckResponse
        for name in ("", *self._services):
            await self._health.set(name, statuses.SERVING if ready else statuses.NOT_SERVING)

    async def stop(self, grace: float) -> None:
        """Sends clients elsewhere for new calls. A later call may shorten the grace."""
        await self._server.stop(grace)


def _listen(server: grpc.aio.Server, address: str, tls: grpc.ServerCredentials | None) -> str:
    try:
        port = server.add_secure_port(address, tls) if tls else server.add_insecure_port(address)
    except RuntimeError:
        also = ", or gRPC cannot use that kind of certificate" if tls else ""
        raise SetupError(f"Cannot listen on {address}: the port is in use{also}.") from None
    return f"{address.rpartition(':')[0]}:{port}"
