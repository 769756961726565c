"""Turns the many ways in which providers report an error into one typed error."""

import re
from typing import Any

import msgspec

from turnkeep import v1
from turnkeep_server.models.model import ModelError
from turnkeep_server.models.quirks import wordings
from turnkeep_server.models.wire.surrogates import without_strays

ERROR_BODY_BYTES = 64 * 1024

# An error inside a 200 stream has no status of its own, so its code stands for one.
_STATUS_OF_CODE = {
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
    "slow_down": 429,
}
_CODE_OF_A_400 = re.compile(r"invalid_|unsupported_|unknown_parameter|bad_?request|validation")
_PASSING_STATUSES = (0, 408, 409, 498)  # With the last, Groq says that it has no capacity.
_PASSING = (
    v1.ERROR_REASON_PROVIDER_RATE_LIMITED,
    v1.ERROR_REASON_PROVIDER_UNAVAILABLE,
    v1.ERROR_REASON_PROVIDER_MALFORMED_REPLY,
)
_NO_CREDIT = re.compile(
    r"insufficient[_ ](quota|balance|credit|funds)|billing_(error|hard_limit|not_active)"
    r"|credit.balance.(is too low|exhausted)|(spend|usage)_limit_(exceeded|reached)"
    r"|exceeded_current_quota|reached your .{0,40}usage limit|budget has been exceeded"
    r"|(reached|exceeded) (your|its|the) .{0,40}spend(ing)? (limit|cap)|key limit exceeded"
    r"|spend(ing)? (limit|cap) (\w+ ){0,2}(exceeded|reached)"
    r"|out of credits?\b|credits (\w+ ){0,2}(depleted|exhausted)"
    r"|monthly (\w+ ){0,2}(limit|quota) (\w+ ){0,2}(exceeded|reached)"
)
_BAD_KEY = re.compile(r"api key (not valid|expired)")
# The host checked what the model wrote, and found fault with that and not with the request.
_MODELS_SLIP = re.compile(r"tool_use_failed|json_validate_failed|output_parse_failed")
_WAIT = re.compile(r"(?:try again|retry) (?:in|after) ((?:\d[\d.]{0,12} ?[a-z]+ ?){1,3})")
_SECONDS_IN = {"ms": 0.001, "milli": 0.001, "s": 1, "m": 60, "h": 3600}


def reported(error: Any, status: int = 0, retry_after: float | None = None) -> ModelError:
    """Classifies a decoded error: an HTTP body, or with no status, part of a stream."""
    detail = _innermost(error)
    message, codes = _message(detail, error), _codes(detail)
    metadata = _table(detail.get("metadata"))
    if raw := metadata.get("raw"):  # OpenRouter's own message says only that its provider failed.
        cause = _innermost(parse_error(raw.encode()) if isinstance(raw, str) else raw)
        message, codes = f"{message}: {_message(cause, raw)}", codes + _codes(cause)
    heading = f"answered {status}" if status else "reported an error"
    status = status or next(filter(None, map(_status_of, codes)), 0)
    words = " ".join([*codes, message[:2000].lower()])
    if metadata.keys() & {"flagged_input", "reasons"}:  # Moderation, which comes as a 403.
        reason = v1.ERROR_REASON_PROVIDER_REJECTED
    else:
        reason = _reason(status, words)
    if status == 401:
        message = "it does not accept the key"  # Its own words often quote part of the key.
    # An attachment is only a suspect here: if the prompt has none, the status decides.
    retryable = reason in _PASSING or (
        reason == v1.ERROR_REASON_ATTACHMENT_REJECTED and status in (0, 500)
    )
    retry_after = _retry_delay(detail, words) if retry_after is None else retry_after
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
    is_throttled = wordings.says_throttled(words)
    if status == 401 or (status == 403 and not is_throttled) or _BAD_KEY.search(words):
        return v1.ERROR_REASON_PROVIDER_AUTHENTICATION
    if _MODELS_SLIP.search(words):
        return v1.ERROR_REASON_PROVIDER_MALFORMED_REPLY
    # A request that is larger than a whole minute's allowance gains nothing by waiting.
    never_fits = status == 413 and "too large" in words
    if status == 429 or (is_throttled and not never_fits):
        return v1.ERROR_REASON_PROVIDER_RATE_LIMITED
    is_refusal = status not in _PASSING_STATUSES and status < 500
    if wordings.says_overflow(words, is_refusal=is_refusal) or (
        status == 413 and not wordings.says_too_many_images(words)
    ):
        return v1.ERROR_REASON_CONTEXT_OVERFLOW
    if status in (0, 400, 413, 415, 422, 500) and wordings.blames_an_attachment(words):
        return v1.ERROR_REASON_ATTACHMENT_REJECTED
    if wordings.blames_the_order_of_roles(words):  # A chat template's complaint may come as a 500.
        return v1.ERROR_REASON_PROVIDER_REJECTED
    return v1.ERROR_REASON_PROVIDER_REJECTED if is_refusal else v1.ERROR_REASON_PROVIDER_UNAVAILABLE


def _innermost(error: Any) -> dict[str, Any]:
    if isinstance(error, list) and error:
        error = error[0]
    if not isinstance(error, dict):
        return {"message": error}
    inner = error.get("error")
    if isinstance(inner, dict):
        return inner
    return {"message": inner, **error}


def _table(value: Any) -> dict[str, Any]:
    return value if isinstance(value, dict) else {}


def _message(detail: dict[str, Any], whole: Any) -> str:
    return str(detail.get("message") or detail.get("detail") or whole or "no details")


def _codes(detail: dict[str, Any]) -> list[str]:
    codes = [detail.get(key) for key in ("code", "status", "type")]
    codes.append(_table(detail.get("details")).get("error_code"))
    return [str(code)[:100].lower() for code in codes if code]


def _status_of(code: str) -> int:
    if re.fullmatch(r"[45]\d\d", code):
        return int(code)
    return _STATUS_OF_CODE.get(code, 400 if _CODE_OF_A_400.match(code) else 0)


def _retry_delay(detail: dict[str, Any], words: str) -> float | None:
    """Google gives the delay as a `google.rpc.RetryInfo`, and others in words such as `1m30s`."""
    if found := re.search(r"'retryDelay': '(\d{1,9}(?:\.\d+)?)s'", str(detail.get("details"))):
        return float(found[1])
    wait = _WAIT.search(words)
    amounts = re.findall(r"(\d+(?:\.\d+)?) ?(ms|milli|s|m|h)", wait[1]) if wait else []
    return sum(float(amount) * _SECONDS_IN[unit] for amount, unit in amounts) if amounts else None
