"""Binds a servicer's methods to their RPCs, with what every RPC has in common."""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from typing import Any

import grpc
import structlog
from google.protobuf.descriptor import MethodDescriptor, ServiceDescriptor
from google.protobuf.message import DecodeError, Message
from google.protobuf.message_factory import GetMessageClass
from grpc_status import rpc_status

from turnkeep import v1
from turnkeep_server.api import fields
from turnkeep_server.api.errors import status_for
from turnkeep_server.core.errors import Refusal
from turnkeep_server.sessions.receipts import Caller

log = structlog.get_logger()

DEFAULT_OWNER = "default"


@dataclass(frozen=True, slots=True)
class Rpc:
    owner: str
    context: "grpc.aio.ServicerContext[bytes, Any]"

    def caller(self, request_id: str = "") -> Caller:
        return Caller(self.owner, request_id=fields.identifier("request_id", request_id))


def bind(server: grpc.aio.Server, service: ServiceDescriptor, servicer: object) -> None:
    """The servicer has `async def Method(self, request, rpc)` for each RPC. Streams write."""
    handlers = {
        method.name: _handler(method, getattr(servicer, method.name)) for method in service.methods
    }
    server.add_generic_rpc_handlers(
        [grpc.method_handlers_generic_handler(service.full_name, handlers)]
    )


def _handler(
    method: MethodDescriptor, serve: Callable[[Any, Rpc], Awaitable[Message | None]]
) -> "grpc.RpcMethodHandler[Any, Any]":
    request_type = GetMessageClass(method.input_type)

    def parse(data: bytes) -> Message:
        try:
            return request_type.FromString(data)
        except DecodeError:
            text = f"the request is not a {method.input_type.name}, or a string in it is not UTF-8"
            raise Refusal(v1.ERROR_REASON_INVALID_FIELD, text) from None

    async def handle(data: bytes, context: "grpc.aio.ServicerContext[bytes, Any]") -> Any:
        try:
            return await serve(parse(data), Rpc(DEFAULT_OWNER, context))
        except Refusal as refusal:
            status = status_for(refusal)
        except (grpc.aio.BaseError, grpc.RpcError):
            return None  # A write found the call already over, so there is nobody to tell.
        except Exception:
            log.exception("a call failed", method=method.name)
            text = "the call failed on a fault in the server; its log has the details"
            status = status_for(Refusal(v1.ERROR_REASON_INTERNAL, text))
        sent = rpc_status.to_status(status)
        return await context.abort(sent.code, sent.details, sent.trailing_metadata)

    kind = (
        grpc.unary_stream_rpc_method_handler
        if method.server_streaming
        else grpc.unary_unary_rpc_method_handler
    )
    return kind(handle, response_serializer=GetMessageClass(method.output_type).SerializeToString)
