"""Errors in OpenAI's shape, each of which tells the SDK whether a retry is safe."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from turnkeep import v1
from turnkeep_server.api.http import failures
from turnkeep_server.api.http.exchange import Exchange
from turnkeep_server.base.errors import Refusal

KEY_HEADER = "idempotency-key"
ID_HEADER = "x-response-id"  # It is set once the request has started something.

_LONGEST_RETRY_SECONDS = 60
_TYPES = {401: "authentication_error", 403: "permission_error", 429: "rate_limit_error"}
_CODES = {
    v1.ERROR_REASON_UNKNOWN_AGENT: "model_not_found",
    v1.ERROR_REASON_CONTEXT_OVERFLOW: "context_length_exceeded",
}
_STATUSES = {v1.ERROR_REASON_UNKNOWN_AGENT: 404, v1.ERROR_REASON_TOO_LARGE: 413}
_PARAMS = {
    "config.agent_id": "model",
    "task": "input",
    "labels": "metadata",
    "user_id": "user",
    "request_id": "Idempotency-Key",
    "after_turn_id": "previous_response_id",
}
_CAUSED_BY_THE_INPUT = (
    v1.ERROR_REASON_CONTEXT_OVERFLOW,
    v1.ERROR_REASON_ATTACHMENT_REJECTED,
    v1.ERROR_REASON_GUARD_BLOCKED,
)


@dataclass(eq=False)
class Failure(Exception):
    status: int
    code: str
    message: str
    param: str = ""
    headers: Mapping[str, str] = field(default_factory=dict)
    passes: bool = False  # The same request may succeed in a moment.
    needs_key: bool = False  # To be repeated safely.

    def body(self) -> dict[str, str | None]:
        usual = "server_error" if self.status >= 500 else "invalid_request_error"
        kind = _TYPES.get(self.status, usual)
        param = self.param or None
        return {"message": self.message, "type": kind, "code": self.code, "param": param}


def of_refusal(refusal: Refusal) -> Failure:
    status = _STATUSES.get(refusal.reason) or failures.status_of(refusal)
    is_brief = refusal.retry_after is not None and refusal.retry_after <= _LONGEST_RETRY_SECONDS
    param = _PARAMS.get(refusal.field) or refusal.field.removeprefix("config.").removeprefix(
        "client_"
    )
    problem = refusal.problem
    if refusal.reason == v1.ERROR_REASON_BACKEND_UNSUPPORTED and param == "messages":
        problem += "; set `user` from the first request on, and leave the history as it was"
    return Failure(
        status,
        _code(refusal.reason),
        f"{param}: {problem}" if param else problem,
        param,
        failures.headers_of(refusal),
        passes=status == 503 or is_brief,
        needs_key=refusal.reason == v1.ERROR_REASON_STORE_UNAVAILABLE,
    )


def of_turn(error: v1.AgentError) -> Failure:
    status = 400 if error.reason in _CAUSED_BY_THE_INPUT else 502
    return Failure(status, _code(error.reason), error.message)


def _code(reason: v1.ErrorReason.ValueType) -> str:
    return _CODES.get(reason) or v1.ErrorReason.Name(reason).removeprefix("ERROR_REASON_").lower()


async def respond(exchange: Exchange, failure: Failure) -> None:
    needs_key = failure.needs_key or ID_HEADER in exchange.response_headers
    can_repeat = exchange.method != "POST" or exchange.headers.get(KEY_HEADER)
    should_retry = failure.passes and (can_repeat or not needs_key)
    headers = {**failure.headers, "x-should-retry": "true" if should_retry else "false"}
    await exchange.respond_json(failure.status, {"error": failure.body()}, headers)
