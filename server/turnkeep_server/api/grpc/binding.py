"""Binds each method to gRPC's server, so that its calls go to `invoke`."""

from collections.abc import Sequence
from typing import Any

import grpc

from turnkeep_server.api.grpc.calls import GrpcCall, abort
from turnkeep_server.api.invoke import Invoker
from turnkeep_server.api.methods import Method
from turnkeep_server.base.errors import Refusal, forget_frames

# gRPC keeps a line for each registered method, and one for all the rest. These come in crowds, and
# must not hold up `Status` or `Interrupt`. Each line adds to every call's cost, so not all get one.
_CROWDED = ("Run", "RunStream", "Start", "SendMessage", "Wait", "Watch")


def bind(server: grpc.aio.Server, methods: Sequence[Method], invoker: Invoker) -> None:
    for service in {method.service for method in methods}:
        handlers = {m.name: _handler(m, invoker) for m in methods if m.service == service}
        server.add_generic_rpc_handlers([grpc.method_handlers_generic_handler(service, handlers)])
        apart = {name: handler for name, handler in handlers.items() if name in _CROWDED}
        server.add_registered_method_handlers(service, apart)


def _handler(method: Method, invoker: Invoker) -> "grpc.RpcMethodHandler[Any, Any]":
    async def handle(_: object, context: "grpc.aio.ServicerContext[bytes, Any]") -> Any:
        try:
            return await invoker.invoke(method, GrpcCall(context))
        except Refusal as refusal:
            return await abort(context, refusal)
        except GrpcCall.disconnects as error:
            forget_frames(error)
            return None  # There is nobody to tell.

    # `calls` says why each is bound as if it took a stream.
    if method.streams:
        return grpc.stream_stream_rpc_method_handler(handle)
    serialize = method.response_type.SerializeToString
    return grpc.stream_unary_rpc_method_handler(handle, response_serializer=serialize)
