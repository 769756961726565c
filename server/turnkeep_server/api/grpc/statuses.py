"""The one place where a refusal becomes a gRPC status."""

from typing import Any
from urllib.parse import quote

import grpc
from google.rpc import error_details_pb2, status_pb2
from grpc_status import rpc_status

from turnkeep import v1
from turnkeep_server.base.errors import Refusal

DOMAIN = "turnkeep"
# The message is sent three times, once percent-encoded and twice in base64. All of that must stay
# under 4 KiB, or a client reports oversized trailers instead of the real code.
_MESSAGE_BYTES = 900

_REASONS = {
    grpc.StatusCode.INVALID_ARGUMENT: range(1, 20),
    grpc.StatusCode.NOT_FOUND: range(20, 30),
    grpc.StatusCode.FAILED_PRECONDITION: range(30, 50),
    grpc.StatusCode.ABORTED: range(50, 60),
    grpc.StatusCode.ALREADY_EXISTS: range(60, 70),
    grpc.StatusCode.OUT_OF_RANGE: range(70, 71),
    grpc.StatusCode.UNAUTHENTICATED: range(71, 76),
    grpc.StatusCode.PERMISSION_DENIED: range(76, 80),
    grpc.StatusCode.RESOURCE_EXHAUSTED: range(80, 90),
    grpc.StatusCode.UNAVAILABLE: range(90, 99),
}


def code_for(reason: v1.ErrorReason.ValueType) -> grpc.StatusCode:
    """errors.proto numbers the reasons of one code together."""
    return next(
        (code for code, numbers in _REASONS.items() if reason in numbers), grpc.StatusCode.INTERNAL
    )


async def abort(context: "grpc.aio.ServicerContext[Any, Any]", refusal: Refusal) -> None:
    """Sends the status. gRPC ends the call once the handler has returned."""
    forget_frames(refusal)
    sent = rpc_status.to_status(status_for(refusal))
    try:
        await context.abort(sent.code, sent.details, sent.trailing_metadata)
    except grpc.aio.BaseError as ended:  # The call keeps this error, and its frames keep the call.
        forget_frames(ended)


def forget_frames(error: BaseException) -> None:
    """Frees the request, which an error's frames hold.

    Often one of those frames holds the error in turn, through a task or through gRPC. Such a cycle
    waits for the collector, which counts objects and not bytes, and so comes gigabytes too late.
    """
    causes = (error.__cause__, error.__context__)
    error.__traceback__ = error.__cause__ = error.__context__ = None
    for cause in causes:
        if cause is not None:
            forget_frames(cause)


def status_for(refusal: Refusal) -> status_pb2.Status:
    message = _shortened(str(refusal))
    status = status_pb2.Status(code=code_for(refusal.reason).value[0], message=message)
    status.details.add().Pack(
        error_details_pb2.ErrorInfo(reason=v1.ErrorReason.Name(refusal.reason), domain=DOMAIN)
    )
    if refusal.field:
        violation = error_details_pb2.BadRequest.FieldViolation(
            field=refusal.field, description=message.removeprefix(f"{refusal.field}: ")
        )
        status.details.add().Pack(error_details_pb2.BadRequest(field_violations=[violation]))
    if refusal.retry_after is not None:
        retry = error_details_pb2.RetryInfo()
        retry.retry_delay.FromMilliseconds(round(refusal.retry_after * 1000))
        status.details.add().Pack(retry)
    return status


def _shortened(message: str) -> str:
    message = message[: _MESSAGE_BYTES + 1].encode(errors="replace").decode()
    while len(quote(message, safe=" ,:;'\"`()[]{}/*=")) > _MESSAGE_BYTES:
        message = message[: len(message) * 9 // 10] + "..."
    return message
