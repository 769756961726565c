"""One gRPC call, as `invoke` takes it.

gRPC receives and unzips a unary method's request before any handler runs, and keeps it until the
call ends. So every method is bound as if it took a stream, which is the same on the wire, and its
one request is received when we choose.
"""

import asyncio
from typing import Any

import grpc
from google.protobuf.message import Message
from grpc_status import rpc_status

from turnkeep import v1
from turnkeep_server.api.call import Metadata, late_request
from turnkeep_server.api.statuses import status_for
from turnkeep_server.base.errors import Refusal, forget_frames
from turnkeep_server.base.merging import once_all_are_ready


class GrpcCall:
    protocol = "grpc"
    disconnects: tuple[type[Exception], ...] = (grpc.aio.BaseError, grpc.RpcError)

    def __init__(self, context: "grpc.aio.ServicerContext[bytes, Any]") -> None:
        self._context = context
        self._ending: asyncio.Task[None] | None = None
        self.time_remaining = context.time_remaining

    def metadata(self) -> Metadata:
        return self._context.invocation_metadata() or ()

    async def receive(self, seconds: float) -> bytes:
        # Cancelling the read would not stop gRPC from receiving, so a late call is ended instead.
        timer = asyncio.get_running_loop().call_later(seconds, self._end_as_late)
        try:
            data = await self._context.read()
        finally:
            timer.cancel()
        if self._ending is not None:
            await self._ending
            raise late_request()
        if not isinstance(data, bytes):
            raise Refusal(v1.ERROR_REASON_INVALID_FIELD, "the call has no request")
        return data

    async def send(self, response: Message) -> None:
        data = response.SerializeToString()
        await once_all_are_ready()
        await self._context.write(data)

    def _end_as_late(self) -> None:
        self._ending = asyncio.create_task(abort(self._context, late_request()))


async def abort(context: "grpc.aio.ServicerContext[Any, Any]", refusal: Refusal) -> None:
    """Sends the status. gRPC ends the call once the handler has returned."""
    forget_frames(refusal)
    sent = rpc_status.to_status(status_for(refusal))
    try:
        await context.abort(sent.code, sent.details, sent.trailing_metadata)
    except grpc.aio.BaseError as ended:  # The call keeps this error, and its frames keep the call.
        forget_frames(ended)
