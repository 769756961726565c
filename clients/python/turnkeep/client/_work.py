"""What the blocking worker and the asyncio one share. No I/O."""

import logging
import time
import uuid
from collections.abc import Callable, Sequence
from typing import Any

import grpc

from turnkeep import v1
from turnkeep.client._calls import TOOL_THREADS, by_name
from turnkeep.client._errors import CallError
from turnkeep.client._events import large_fields
from turnkeep.context import ToolError, WorkerContext
from turnkeep.functions import FunctionTool

Functions = Sequence[Callable[..., Any] | FunctionTool]
DEFAULT_CONCURRENCY = 16
# The token is stale, the session is gone, or another result is stored.
_WITHDRAWN = (
    grpc.StatusCode.FAILED_PRECONDITION,
    grpc.StatusCode.NOT_FOUND,
    grpc.StatusCode.ALREADY_EXISTS,
)


class Assignment:
    """Which queue a worker serves, with what, and how many calls at a time."""

    def __init__(self, queue: str, tools: Functions, concurrency: int, worker_id: str) -> None:
        if not 1 <= concurrency <= TOOL_THREADS:
            raise ValueError(f"concurrency must be from 1 to {TOOL_THREADS}")
        self.concurrency = concurrency
        self.poll = v1.PollToolCallRequest(queue=queue, worker_id=worker_id or uuid.uuid4().hex)
        self._tools = by_name(tools)

    def tool(self, name: str) -> FunctionTool:
        if name not in self._tools:
            raise ToolError(f"The worker on queue {self.poll.queue} has no tool named {name}.")
        return self._tools[name]


class Job:
    """A call that is this worker's."""

    def __init__(self, taken: v1.PollToolCallResponse) -> None:
        self.call = taken.call
        self.trace_context = taken.trace_context
        self.context = WorkerContext(
            taken.call.id, taken.session_id, "", taken.context_json, user_id=taken.user_id
        )
        self.interval = taken.heartbeat_interval.ToTimedelta().total_seconds()
        self.heartbeat = v1.HeartbeatToolCallRequest(token=taken.token)
        self._taken_at = time.monotonic()
        self._has_blobs = any(large_fields(taken.call))

    def was_delayed(self) -> bool:
        """Whether the call may have been withdrawn while it waited for a blob or a thread."""
        return self._has_blobs or time.monotonic() - self._taken_at > self.interval

    def response(self, result: v1.ToolResult) -> v1.RespondToolCallRequest:
        return v1.RespondToolCallRequest(token=self.heartbeat.token, result=result)

    def give_up(self, error: CallError) -> None:
        """One call's trouble never ends a worker: the server settles the call as unknown."""
        if not is_withdrawn(error):
            message = "could not answer call %s of %r: %s"
            logging.getLogger("turnkeep.client").warning(
                message, self.call.id, self.call.name, error
            )


def is_withdrawn(error: CallError) -> bool:
    return error.code in _WITHDRAWN
