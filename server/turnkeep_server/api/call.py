"""A call as a transport presents it to `invoke`."""

from collections.abc import Awaitable, Iterable
from typing import Protocol

from google.protobuf.message import Message

from turnkeep import v1
from turnkeep_server.base.errors import Refusal

Metadata = Iterable[tuple[str, str | bytes]]


class Enough(Exception):
    """Raised from `send` by a reader that has all that it needs of a stream. It cancels nothing."""


class Call(Protocol):
    """A transport tells of a cancellation or a deadline by cancelling the task that invokes."""

    @property
    def protocol(self) -> str:
        """Its name in spans and metrics."""

    @property
    def disconnects(self) -> tuple[type[Exception], ...]:
        """What `receive` and `send` raise once the caller has gone."""

    def metadata(self) -> Metadata:
        """The headers, with their names in lower case."""

    def time_remaining(self) -> float | None:
        """The seconds until the caller's deadline, if it set one."""

    def receive(self, seconds: float, /) -> Awaitable[bytes]:
        """The request, as protobuf. It is asked for only once the caller has been let in."""

    def send(self, response: Message, /) -> Awaitable[None]:
        """For a method that streams. It returns when the caller can take more."""


def late_request() -> Refusal:
    text = "the request took too long to arrive; retry"
    return Refusal(v1.ERROR_REASON_RATE_LIMIT, text, retry_after=1.0)
