"""Who is told what about a refusal: an owner its cause, and the operator the rest."""

import time

import structlog

from turnkeep import v1
from turnkeep_server.api.access.chat.errors import refusal_for_user
from turnkeep_server.api.access.rpc import Rpc
from turnkeep_server.base.errors import Refusal
from turnkeep_server.core.rules.configs.agents import agents_hint

log = structlog.get_logger()

LOGGED_PER_MINUTE = 60


class Disclosure:
    def __init__(self) -> None:
        self._minute = 0.0
        self._logged: set[int] = set()  # The hashes of this minute's details.

    def as_told(self, refusal: Refusal, rpc: Rpc, method: str) -> Refusal:
        """The refusal for this caller. Its detail goes to the log."""
        if rpc.identity.user is not None:
            refusal = refusal_for_user(refusal)
        if refusal.detail:
            self._log(refusal, rpc, method)
        text = problem_for(refusal, rpc)
        return Refusal(refusal.reason, text, field=refusal.field, retry_after=refusal.retry_after)

    def _log(self, refusal: Refusal, rpc: Rpc, method: str) -> None:
        """Each detail once a minute, and only so many, or a caller could flood the log."""
        if (minute := time.monotonic() // 60) != self._minute:
            self._minute, self._logged = minute, set()
        if hash(refusal.detail) not in self._logged and len(self._logged) < LOGGED_PER_MINUTE:
            self._logged.add(hash(refusal.detail))
            log.warning(
                "a call was refused",
                method=method,
                owner=rpc.identity.owner,
                reason=v1.ErrorReason.Name(refusal.reason),
                why=refusal.whole_problem,
            )


def problem_for(refusal: Refusal, rpc: Rpc) -> str:
    # The usual messages for these two list every provider or agent.
    if rpc.allowance is not None and refusal.reason == v1.ERROR_REASON_UNKNOWN_MODEL:
        return "is not `provider:name` for a model that this server has"
    if rpc.allowance is not None and refusal.reason == v1.ERROR_REASON_UNKNOWN_AGENT:
        return f"there is no such agent {agents_hint(rpc.allowance.agents())}"
    return refusal.whole_problem if rpc.is_operator else refusal.problem
