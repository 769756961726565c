"""What a tool's function can know about its call, and how it reports a failure."""

import json
import threading
from dataclasses import dataclass, field
from typing import Any


@dataclass(frozen=True, slots=True)
class ToolContext:
    """Given to a parameter annotated with it. The model never sees or sets that parameter."""

    call_id: str  # The same if the call runs again, so it serves as an idempotency key.
    session_id: str
    owner: str  # Empty in a client or worker, which serves only its own.
    context_json: str = ""
    # The session's end user, if it has one. A caller's own tool is told the request's.
    user_id: str = field(default="", kw_only=True)

    @property
    def context(self) -> Any:
        """The request's `context_json`, parsed; `{}` if it had none."""
        return json.loads(self.context_json or "{}")


@dataclass(frozen=True, slots=True)
class WorkerContext(ToolContext):
    """For a worker's plain function, which nothing can stop but itself."""

    # Set once the call's result is no longer wanted.
    cancelled: threading.Event = field(default_factory=threading.Event, compare=False, repr=False)


class ToolError(Exception):
    """Raise it to give the model an error in your own words."""
