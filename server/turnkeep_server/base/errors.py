"""The server's error types."""

from turnkeep import v1


class Refusal(Exception):
    """A call that the server will not carry out. `api.statuses` turns it into a status.

    Any owner may see the message. `detail` is for the operator alone: it may name the server's
    paths and hosts, or quote a program's output, but it holds no secret.
    """

    def __init__(
        self,
        reason: v1.ErrorReason.ValueType,
        message: str,
        *,
        field: str = "",
        retry_after: float | None = None,
        detail: str = "",
    ) -> None:
        super().__init__(f"{field}: {message}" if field else message)
        self.reason = reason
        self.field = field
        self.problem = message
        self.retry_after = retry_after
        self.detail = detail

    @property
    def whole_problem(self) -> str:
        """The problem as the operator is told it."""
        return f"{self.problem} ({self.detail})" if self.detail else self.problem

    def at(self, field: str) -> "Refusal":
        return Refusal(
            self.reason, self.problem, field=field, retry_after=self.retry_after, detail=self.detail
        )


class SetupError(Exception):
    """The server cannot start. Its message is all that the operator is shown."""


class NoCredentials(Exception):
    """A user's own credentials could not be fetched. That user may see the message."""


def invalid(field: str, message: str) -> Refusal:
    return Refusal(v1.ERROR_REASON_INVALID_FIELD, message, field=field)


def too_large(field: str, found: int, limit: int, unit: str = "bytes") -> Refusal:
    message = f"has {found:,} {unit}, and the limit is {limit:,}"
    return Refusal(v1.ERROR_REASON_TOO_LARGE, message, field=field)


def turn_not_found(turn_id: str, field: str = "") -> Refusal:
    message = f"this session has no turn {quoted(turn_id) if turn_id else 'yet'}"
    return Refusal(v1.ERROR_REASON_TURN_NOT_FOUND, message, field=field)


def session_not_found() -> Refusal:
    message = "no such session: the id or key is unknown, or the session was released"
    return Refusal(v1.ERROR_REASON_SESSION_NOT_FOUND, message)


def draining() -> Refusal:
    message = "this server is shutting down; turns go on, so retry, and rejoin streams by cursor"
    return Refusal(v1.ERROR_REASON_SERVER_DRAINING, message, retry_after=0.1)


def quoted(text: str, limit: int = 120) -> str:
    """Someone's text, escaped and shortened for use in a message."""
    return repr(text if len(text) <= limit else text[:limit] + "…")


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
