"""Reflection on v1 and v1alpha. The library serves only v1alpha, but they differ only in name."""

import functools
import importlib
from collections.abc import AsyncIterator, Iterable
from typing import Any

import grpc
from google.protobuf import descriptor_pb2, descriptor_pool, text_format
from grpc_reflection.v1alpha import reflection, reflection_pb2

from turnkeep_server.api.access.guard import Guard
from turnkeep_server.api.grpc.calls import abort
from turnkeep_server.base.errors import Refusal, too_large

REQUEST_BYTES = 4096
_SERVICES = ("grpc.reflection.v1.ServerReflection", "grpc.reflection.v1alpha.ServerReflection")


def add_reflection(server: grpc.aio.Server, services: Iterable[str], guard: Guard) -> None:
    """With auth it takes any valid token, since it also shows what the operator's tools import."""
    # So that grpcurl can show an error's details.
    importlib.import_module("google.rpc.error_details_pb2")
    _describe_v1()
    servicer = reflection.aio.ReflectionServicer([*services, *_SERVICES])

    async def reflect(requests: AsyncIterator[Any], context: Any) -> None:
        async def while_valid() -> AsyncIterator[Any]:
            async for request in requests:
                await guard.identify(context.invocation_metadata)
                if request.ByteSize() > REQUEST_BYTES:
                    raise too_large("request", request.ByteSize(), REQUEST_BYTES)
                yield request

        try:
            with guard.reflecting(await guard.identify(context.invocation_metadata)):
                async for response in servicer.ServerReflectionInfo(while_valid(), context):
                    await context.write(response)
        except Refusal as refusal:
            await abort(context, refusal)

    handler: grpc.RpcMethodHandler[Any, Any] = grpc.stream_stream_rpc_method_handler(
        reflect,
        reflection_pb2.ServerReflectionRequest.FromString,
        reflection_pb2.ServerReflectionResponse.SerializeToString,
    )
    server.add_generic_rpc_handlers(
        [
            grpc.method_handlers_generic_handler(name, {"ServerReflectionInfo": handler})
            for name in _SERVICES
        ]
    )


@functools.cache  # The pool of descriptors belongs to the process.
def _describe_v1() -> None:
    file = descriptor_pb2.FileDescriptorProto()
    reflection_pb2.DESCRIPTOR.CopyToProto(file)
    file.ClearField("options")
    renamed = text_format.MessageToString(file).replace("v1alpha", "v1")
    descriptor_pool.Default().Add(text_format.Parse(renamed, descriptor_pb2.FileDescriptorProto()))
