"""The client's errors, and how a gRPC status becomes one."""

from collections.abc import Iterator
from contextlib import contextmanager

import grpc
from google.rpc import error_details_pb2, status_pb2

from turnkeep import v1


class TurnkeepError(Exception):
    """Any failure. `reason` is a `v1.ERROR_REASON_*`, unspecified if the server gave none."""

    reason: v1.ErrorReason.ValueType = v1.ERROR_REASON_UNSPECIFIED


class CallError(TurnkeepError):
    """A call was refused or did not complete. `field` names the request's field at fault."""

    code: grpc.StatusCode = grpc.StatusCode.UNKNOWN
    field: str = ""
    retry_after: float | None = None


class Unavailable(CallError):
    """No server answered through every retry. A turn that was admitted goes on regardless."""

    code = grpc.StatusCode.UNAVAILABLE


class TurnFailed(TurnkeepError):
    """The turn ended as failed. Its session takes new messages."""

    def __init__(self, result: v1.AgentResult) -> None:
        super().__init__(result)
        self.result = result
        self.reason = result.error.reason
        self.retryable = result.error.retryable

    def __str__(self) -> str:
        return self.result.error.message


class NoOutput(TurnkeepError):
    """A typed answer was asked for, but the turn did not complete or the type refused it."""

    def __init__(self, message: str, result: v1.AgentResult) -> None:
        super().__init__(message, result)
        self.result = result

    def __str__(self) -> str:
        return str(self.args[0])


class DraftDiscarded(TurnkeepError):
    """Text that `text()` yielded is not part of the answer after all. The turn goes on."""

    def __init__(self, session_id: str, turn_id: str) -> None:
        super().__init__(session_id, turn_id)
        self.session_id = session_id
        self.turn_id = turn_id

    def __str__(self) -> str:
        return (
            "the reply was begun again, and differs from the text already yielded. The turn goes"
            " on: call its result() for the answer, or pass on_discard to text() to take text back"
        )


def unless_failed(result: v1.AgentResult) -> v1.AgentResult:
    if result.state == v1.AGENT_STATE_FAILED:
        raise TurnFailed(result)
    return result


def unless_incomplete(page: v1.ListTurnsResponse) -> v1.ListTurnsResponse:
    if page.incomplete:
        raise TurnkeepError("the server is still indexing an older release's turns; ask again soon")
    return page


def closed() -> CallError:
    error = CallError("the client is closed")
    error.code = grpc.StatusCode.CANCELLED
    return error


def from_status(failure: grpc.RpcError) -> CallError:
    kind = Unavailable if failure.code() is grpc.StatusCode.UNAVAILABLE else CallError
    error = kind(failure.details() or failure.code().name)
    error.code = failure.code()
    trailers = dict(tuple(failure.trailing_metadata() or ()))  # type: ignore[arg-type, var-annotated]
    for detail in status_pb2.Status.FromString(
        trailers.get("grpc-status-details-bin", b"")
    ).details:
        if detail.Unpack(info := error_details_pb2.ErrorInfo()):
            if (
                info.domain == "turnkeep"
                and info.reason in v1.ErrorReason.DESCRIPTOR.values_by_name
            ):
                error.reason = v1.ErrorReason.Value(info.reason)
        elif detail.Unpack(bad := error_details_pb2.BadRequest()):
            error.field = bad.field_violations[0].field if bad.field_violations else ""
        elif detail.Unpack(retry := error_details_pb2.RetryInfo()):
            error.retry_after = retry.retry_delay.ToTimedelta().total_seconds()
    return error


@contextmanager
def unless_released() -> Iterator[None]:
    """For reading the blobs of a session that may have been released since its event was sent."""
    try:
        yield
    except CallError as error:
        if error.code is not grpc.StatusCode.NOT_FOUND:
            raise
