"""The refusals that both stores raise."""

from turnkeep import v1
from turnkeep_server.base.errors import Refusal


def store_full() -> Refusal:
    return Refusal(v1.ERROR_REASON_STORE_FULL, "the store's disk is full; nothing was changed")


def store_unavailable(cause: str) -> Refusal:
    """Clients see `cause`, so it names no path, host or user."""
    message = f"the store is unavailable: {cause}"
    return Refusal(v1.ERROR_REASON_STORE_UNAVAILABLE, message, retry_after=1.0)


def user_being_erased() -> Refusal:
    message = "this user is being erased, and can have a session again once that has finished"
    return Refusal(v1.ERROR_REASON_USER_BEING_ERASED, message, field="user_id", retry_after=1.0)
