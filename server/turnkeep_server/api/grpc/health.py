"""Health. On the main port it is the one service that receives a stranger's request."""

import asyncio
import time
from collections.abc import Awaitable, Callable, Iterable
from typing import Any

import grpc
from google.protobuf.message import DecodeError
from grpc_health.v1 import health, health_pb2

from turnkeep import v1
from turnkeep_server.api.call import late_request
from turnkeep_server.api.grpc.calls import GrpcCall, abort
from turnkeep_server.base.errors import Refusal, too_large
from turnkeep_server.engine.background import Background

REQUEST_BYTES = 4096
# It runs from a call's start, so calls that send nothing delay a probe by no more than this.
ARRIVAL_SECONDS = 2.0

_Serve = Callable[[Any, Any], Awaitable[Any]]


class Health:
    """What probes are told. `liveness` is always serving, and the rest follow readiness."""

    def __init__(self, services: Iterable[str], background: Background) -> None:
        self.servicer = health.aio.HealthServicer()
        self._names = ("", *services)
        self._background = background
        self.is_ready = True

    async def start(self) -> None:
        await self.servicer.set("liveness", health_pb2.HealthCheckResponse.SERVING)
        await self._publish()

    def set_ready(self, is_ready: bool) -> None:
        self.is_ready = is_ready
        self._background.spawn(self._publish())

    async def _publish(self) -> None:
        statuses = health_pb2.HealthCheckResponse
        for name in self._names:
            await self.servicer.set(
                name, statuses.SERVING if self.is_ready else statuses.NOT_SERVING
            )


def add_health(server: grpc.aio.Server, servicer: Any) -> None:
    one_at_a_time = asyncio.Lock()  # Each may turn out as large as any request to the port.

    async def request_of(context: Any) -> Any:
        deadline = time.monotonic() + ARRIVAL_SECONDS
        async with one_at_a_time:
            if (left := deadline - time.monotonic()) <= 0:
                raise late_request()
            data = await GrpcCall(context).receive(left)
        if len(data) > REQUEST_BYTES:
            raise too_large("request", len(data), REQUEST_BYTES)
        try:
            return health_pb2.HealthCheckRequest.FromString(data)
        except DecodeError:
            text = "the request is not a HealthCheckRequest"
            raise Refusal(v1.ERROR_REASON_INVALID_FIELD, text) from None

    def bounded(serve: _Serve) -> _Serve:
        async def handle(_: object, context: Any) -> Any:
            try:
                request = await request_of(context)
            except Refusal as refusal:
                return await abort(context, refusal)
            return await serve(request, context)

        return handle

    encode = health_pb2.HealthCheckResponse.SerializeToString
    handlers: dict[str, grpc.RpcMethodHandler[Any, Any]] = {
        "Check": grpc.stream_unary_rpc_method_handler(bounded(servicer.Check), None, encode),
        "Watch": grpc.stream_stream_rpc_method_handler(bounded(servicer.Watch), None, encode),
    }
    server.add_generic_rpc_handlers(
        [grpc.method_handlers_generic_handler(health.SERVICE_NAME, handlers)]
    )
