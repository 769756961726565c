"""The errors that an end user is told of. Any other could describe the agent, or its owner."""

from turnkeep import v1
from turnkeep_server.base.errors import Refusal

WITHHELD = "the agent could not answer; the cause is shown only to those who run it"

# These are about the caller's own request.
_AS_THEY_ARE = {
    v1.ERROR_REASON_INVALID_FIELD,
    v1.ERROR_REASON_INVALID_SCHEMA,
    v1.ERROR_REASON_INVALID_ATTACHMENT,
    v1.ERROR_REASON_INVALID_PAGE_TOKEN,
    v1.ERROR_REASON_SESSION_NOT_FOUND,
    v1.ERROR_REASON_TURN_NOT_FOUND,
    v1.ERROR_REASON_TOOL_CALL_NOT_FOUND,
    v1.ERROR_REASON_SESSION_STOPPED,
    v1.ERROR_REASON_TOOL_CALL_SETTLED,
    v1.ERROR_REASON_STEER_MISMATCH,
    v1.ERROR_REASON_SESSION_BUSY,
    v1.ERROR_REASON_USER_BEING_ERASED,
    v1.ERROR_REASON_TOOL_RESULT_CONFLICT,
    v1.ERROR_REASON_CURSOR_OUT_OF_RANGE,
    v1.ERROR_REASON_TOKEN_EXPIRED,
    v1.ERROR_REASON_TOO_LARGE,
    v1.ERROR_REASON_QUEUE_FULL,
    v1.ERROR_REASON_RATE_LIMIT,
    v1.ERROR_REASON_STREAM_LIMIT,
    v1.ERROR_REASON_USER_TURN_LIMIT,
    v1.ERROR_REASON_USER_TOKEN_LIMIT,
    v1.ERROR_REASON_USER_STORAGE_LIMIT,
    v1.ERROR_REASON_SERVER_DRAINING,
}
# The caller can act on these, but their own messages say too much.
_REWORDED = {
    v1.ERROR_REASON_NOT_ALLOWED: "a token with the scope chat may not ask for this",
    v1.ERROR_REASON_BLOB_NOT_FOUND: "the session has no such blob",
    v1.ERROR_REASON_REQUEST_RELEASED: "it was used on a session that has been released",
    v1.ERROR_REASON_REQUEST_ID_REUSED: "it was used with other content; send a new id",
    v1.ERROR_REASON_OWNER_QUEUE_FULL: "the server is busy; retry",
    v1.ERROR_REASON_STORE_UNAVAILABLE: "the server cannot answer now; retry",
    v1.ERROR_REASON_SESSION_TOO_NEW: "the server cannot answer now; retry",
    v1.ERROR_REASON_GUARD_BLOCKED: "this was blocked by the rules of the service",
    v1.ERROR_REASON_CONTEXT_OVERFLOW: "the conversation is too long for the model",
    v1.ERROR_REASON_ATTACHMENT_REJECTED: "the model could not read an attachment",
}


def refusal_for_user(refusal: Refusal) -> Refusal:
    """What is withheld becomes the `detail`, and so goes to the log."""
    if refusal.reason in _AS_THEY_ARE:
        return refusal
    if text := _REWORDED.get(refusal.reason):
        return Refusal(
            refusal.reason,
            text,
            field=refusal.field,
            retry_after=refusal.retry_after,
            detail=refusal.detail,
        )
    cause = f"{v1.ErrorReason.Name(refusal.reason)}: {refusal.whole_problem}"
    return Refusal(v1.ERROR_REASON_INTERNAL, WITHHELD, detail=cause)


def error_for_user(error: v1.AgentError) -> v1.AgentError:
    """For a failed turn, whose message may quote a provider or a program, whatever its reason."""
    reason, text = error.reason, _REWORDED.get(error.reason)
    if reason == v1.ERROR_REASON_USER_TOKEN_LIMIT:
        text = error.message
    elif text is None:
        reason, text = v1.ERROR_REASON_INTERNAL, WITHHELD
    return v1.AgentError(reason=reason, message=text, retryable=error.retryable)
