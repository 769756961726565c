"""Turns what went wrong in a turn's work into the error that its owner is shown."""

import structlog

from turnkeep import v1
from turnkeep_server.core.rules.work import Work

log = structlog.get_logger()


class Failures:
    def __init__(self, *, caller_is_operator: bool) -> None:
        self._caller_is_operator = caller_is_operator

    def error(
        self,
        item: Work,
        reason: v1.ErrorReason.ValueType,
        message: str,
        detail: str,
        *,
        retryable: bool,
    ) -> v1.AgentError:
        """`detail` may name the server's paths and hosts, so under auth only the log has it."""
        if detail:
            about = {"session_id": item.session_id, "turn_id": item.turn_id}
            log.warning("a turn's work failed", **about, why=message, detail=detail)
            if self._caller_is_operator:
                message = f"{message} ({detail})"
        return v1.AgentError(reason=reason, message=message, retryable=retryable)
