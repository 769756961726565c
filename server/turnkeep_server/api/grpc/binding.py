"""Binds a servicer's methods to their RPCs, with what every RPC has in common."""

from typing import Any

import grpc
import structlog
from google.protobuf.descriptor import MethodDescriptor, ServiceDescriptor
from google.protobuf.message import DecodeError, Message
from google.protobuf.message_factory import GetMessageClass

from turnkeep import v1
from turnkeep_server.api.access.guard import Guard, Serve
from turnkeep_server.api.grpc.statuses import abort, forget_frames
from turnkeep_server.base.errors import Refusal
from turnkeep_server.core.log import traces
from turnkeep_server.telemetry.current import current_span

log = structlog.get_logger()

# gRPC keeps a line for each registered method, and one for all the rest. These come in crowds, and
# must not hold up `Status` or `Interrupt`. Each line adds to every call's cost, so not all get one.
_CROWDED = ("Run", "RunStream", "Start", "SendMessage", "Wait", "Watch")


def bind(
    server: grpc.aio.Server, service: ServiceDescriptor, servicer: object, guard: Guard
) -> None:
    """The servicer has `async def Method(self, request, rpc)` for each RPC. Streams write."""
    handlers = {
        method.name: _handler(method, getattr(servicer, method.name), guard)
        for method in service.methods
    }
    server.add_generic_rpc_handlers(
        [grpc.method_handlers_generic_handler(service.full_name, handlers)]
    )
    apart = {name: handler for name, handler in handlers.items() if name in _CROWDED}
    server.add_registered_method_handlers(service.full_name, apart)


def _handler(
    method: MethodDescriptor, serve: Serve, guard: Guard
) -> "grpc.RpcMethodHandler[Any, Any]":
    request_type = GetMessageClass(method.input_type)

    def parse(data: bytes) -> Message:
        try:
            return request_type.FromString(data)
        except DecodeError:
            text = f"the request is not a {method.input_type.name}, or a string in it is not UTF-8"
            raise Refusal(v1.ERROR_REASON_INVALID_FIELD, text) from None

    guarded = guard.around(method.name, parse, serve)

    async def handle(_: object, context: "grpc.aio.ServicerContext[bytes, Any]") -> Any:
        try:
            return await guarded(context)
        except Refusal as refusal:
            return await abort(context, refusal)
        except (grpc.aio.BaseError, grpc.RpcError) as error:
            forget_frames(error)
            return None  # A read or write found the call over, so there is nobody to tell.
        except Exception as error:
            log.exception("a call failed", method=method.name, **traces.log_id(current_span.get()))
            forget_frames(error)
            text = "the call failed on a fault in the server; its log has the details"
            return await abort(context, Refusal(v1.ERROR_REASON_INTERNAL, text))

    # `receiving` says why each is bound as if it took a stream.
    kind = (
        grpc.stream_stream_rpc_method_handler
        if method.server_streaming
        else grpc.stream_unary_rpc_method_handler
    )
    return kind(handle, response_serializer=GetMessageClass(method.output_type).SerializeToString)
