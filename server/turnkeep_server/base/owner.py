"""The owner for whom this task works, so that costly checks can take turns by owner."""

from contextvars import ContextVar

current_owner: ContextVar[str] = ContextVar("current_owner", default="")
