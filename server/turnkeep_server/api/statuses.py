"""The one place where a refusal becomes a status, which is the same on every transport."""

from urllib.parse import quote

from google.rpc import code_pb2, error_details_pb2, status_pb2

from turnkeep import v1
from turnkeep_server.base.errors import Refusal

DOMAIN = "turnkeep"
# The message is sent three times, once percent-encoded and twice in base64. All of that must stay
# under 4 KiB, or a client reports oversized trailers instead of the real code.
_MESSAGE_BYTES = 900

_REASONS = {
    code_pb2.INVALID_ARGUMENT: range(1, 20),
    code_pb2.NOT_FOUND: range(20, 30),
    code_pb2.FAILED_PRECONDITION: range(30, 50),
    code_pb2.ABORTED: range(50, 60),
    code_pb2.ALREADY_EXISTS: range(60, 70),
    code_pb2.OUT_OF_RANGE: range(70, 71),
    code_pb2.UNAUTHENTICATED: range(71, 76),
    code_pb2.PERMISSION_DENIED: range(76, 80),
    code_pb2.RESOURCE_EXHAUSTED: (*range(80, 90), 98),
    code_pb2.UNAVAILABLE: range(90, 98),
}


def code_for(reason: v1.ErrorReason.ValueType) -> int:
    """errors.proto numbers the reasons of one code together."""
    code: int = next(
        (code for code, numbers in _REASONS.items() if reason in numbers), code_pb2.INTERNAL
    )
    return code


def status_for(refusal: Refusal) -> status_pb2.Status:
    message = _shortened(str(refusal))
    status = status_pb2.Status(code=code_for(refusal.reason), message=message)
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
