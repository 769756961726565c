"""Turns the many ways in which providers report an error into one typed error."""

import re
from typing import Any

import msgspec

from turnkeep import v1
from turnkeep_server.models.model import ModelError
from turnkeep_server.models.wire.surrogates import without_strays

ERROR_BODY_BYTES = 64 * 1024

# An error inside a 200 stream has no status of its own, so its code stands for one.
_STATUS_OF_CODE = {
    "invalid_request_error": 400,
    "invalid_prompt": 400,
    "invalid_argument": 400,
    "failed_precondition": 400,
    "content_filter": 400,
    "bio_policy": 400,
    "misalignment_policy_violation": 400,
    "data_residency_mismatch": 400,
    "authentication_error": 401,
    "invalid_api_key": 401,
    "unauthenticated": 401,
    "billing_error": 402,
    "insufficient_quota": 402,
    "permission_error": 403,
    "permission_denied": 403,
    "not_found_error": 404,
    "model_not_found": 404,
    "request_too_large": 413,
    "rate_limit_error": 429,
    "rate_limit_exceeded": 429,
    "too_many_requests": 429,
    "resource_exhausted": 429,
}
_PASSING = (v1.ERROR_REASON_PROVIDER_RATE_LIMITED, v1.ERROR_REASON_PROVIDER_UNAVAILABLE)
_NO_CREDIT = re.compile(r"insufficient_quota|billing_error|credit balance is too low")
_BAD_KEY = re.compile(r"api key (not valid|expired)")
_OVERFLOW = re.compile(
    r"context_length_exceeded|exceed_context_size|(prompt|input) is too long"
    r"|maximum (context|prompt) length|exceeds? .{0,40}context (window|size|length|limit)"
    r"|context (window|size|length) .{0,20}exceeded|input token count .{0,40}exceeds"
    r"|reduce the length of the messages"
)
_MEDIUM = re.compile(r"(?<![a-z])(image|pdf|document(?!ation)|file_data|inline_?data)")


def reported(error: Any, status: int = 0, retry_after: float | None = None) -> ModelError:
    """Classifies a decoded error: an HTTP body, or with no status, part of a stream."""
    detail = _innermost(error)
    message = str(detail.get("message") or detail.get("detail") or error or "no details")
    codes = [str(detail[key]).lower() for key in ("code", "status", "type") if detail.get(key)]
    heading = f"answered {status}" if status else "reported an error"
    status = status or next(filter(None, map(_status_of, codes)), 0)
    reason = _reason(status, " ".join([*codes, message[:2000].lower()]))
    if status == 401:
        message = "it does not accept the key"  # Its own words often quote part of the key.
    # An attachment is only a suspect here: if the prompt has none, the status decides.
    retryable = reason in _PASSING or (
        reason == v1.ERROR_REASON_ATTACHMENT_REJECTED and status in (0, 500)
    )
    retry_after = _retry_delay(detail) if retry_after is None else retry_after
    return ModelError(reason, f"{heading}: {message}", retryable=retryable, retry_after=retry_after)


def parse_error(body: bytes) -> Any:
    """The body's JSON, or else its text."""
    text = body.decode(errors="replace")
    try:
        return msgspec.json.decode(without_strays(text))
    except (msgspec.DecodeError, RecursionError):
        return text


def unavailable(what: str) -> ModelError:
    return ModelError(v1.ERROR_REASON_PROVIDER_UNAVAILABLE, what, retryable=True)


def malformed(what: str) -> ModelError:
    return ModelError(v1.ERROR_REASON_PROVIDER_MALFORMED_REPLY, what, retryable=True)


def oversized(what: str) -> ModelError:
    return ModelError(v1.ERROR_REASON_PROVIDER_MALFORMED_REPLY, f"sent {what}")


def _reason(status: int, words: str) -> v1.ErrorReason.ValueType:
    if status == 402 or _NO_CREDIT.search(words):
        return v1.ERROR_REASON_PROVIDER_QUOTA
    if status in (401, 403) or _BAD_KEY.search(words):
        return v1.ERROR_REASON_PROVIDER_AUTHENTICATION
    if status == 429:
        return v1.ERROR_REASON_PROVIDER_RATE_LIMITED
    if status == 413 or _OVERFLOW.search(words):
        return v1.ERROR_REASON_CONTEXT_OVERFLOW
    if status in (0, 400, 415, 422, 500) and _MEDIUM.search(words):
        return v1.ERROR_REASON_ATTACHMENT_REJECTED
    if status in (0, 408, 409) or status >= 500:
        return v1.ERROR_REASON_PROVIDER_UNAVAILABLE
    return v1.ERROR_REASON_PROVIDER_REJECTED


def _innermost(error: Any) -> dict[str, Any]:
    if isinstance(error, list) and error:
        error = error[0]
    if not isinstance(error, dict):
        return {"message": error}
    inner = error.get("error")
    if isinstance(inner, dict):
        return inner
    return {"message": inner, **error}


def _status_of(code: str) -> int:
    return int(code) if re.fullmatch(r"[45]\d\d", code) else _STATUS_OF_CODE.get(code, 0)


def _retry_delay(detail: dict[str, Any]) -> float | None:
    """Google gives the delay in the body, as a `google.rpc.RetryInfo`."""
    found = re.search(r"'retryDelay': '(\d+(?:\.\d+)?)s'", str(detail.get("details")))
    return float(found[1]) if found else None
