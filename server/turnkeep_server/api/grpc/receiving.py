"""Receives a call's one request, when we choose to.

gRPC receives and unzips a unary method's request before any handler runs, and keeps it until the
call ends. So every method is bound as if it took a stream, which is the same on the wire.
"""

import asyncio
from typing import Any

import grpc

from turnkeep import v1
from turnkeep_server.api.grpc.statuses import abort
from turnkeep_server.base.errors import Refusal

_aborting: set[asyncio.Task[None]] = set()  # The event loop keeps no hold on its tasks.


async def receive(context: "grpc.aio.ServicerContext[bytes, Any]", seconds: float) -> bytes:
    # Cancelling the read would not stop gRPC from receiving, so a late call is ended instead.
    timer = asyncio.get_running_loop().call_later(seconds, _end_as_late, context)
    try:
        data = await context.read()
    finally:
        timer.cancel()
    if not isinstance(data, bytes):
        raise Refusal(v1.ERROR_REASON_INVALID_FIELD, "the call has no request")
    return data


def late_request() -> Refusal:
    text = "the request took too long to arrive; retry"
    return Refusal(v1.ERROR_REASON_RATE_LIMIT, text, retry_after=1.0)


def _end_as_late(context: "grpc.aio.ServicerContext[bytes, Any]") -> None:
    task = asyncio.create_task(abort(context, late_request()))
    _aborting.add(task)
    task.add_done_callback(_aborting.discard)
