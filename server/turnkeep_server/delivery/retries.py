"""When a delivery that has failed is tried again."""

from turnkeep_server.base import limits
from turnkeep_server.delivery.receiver import Failure
from turnkeep_server.store.outbox.rows import Attempt

JITTER = 0.2


def retry_time(
    attempt: Attempt, failure: Failure, retry_for: float, now: int, chance: float
) -> int | None:
    """None gives up. `chance` is from 0 to 1. The last attempt is at the end of `retry_for`."""
    last = attempt.since + round(retry_for * limits.SECOND)
    if failure.is_final or now >= last:
        return None
    longest = limits.WEBHOOK_LONGEST_WAIT_SECONDS
    doubled = limits.WEBHOOK_FIRST_WAIT_SECONDS * 2 ** min(attempt.number - 1, 32)
    wait = max(
        min(doubled, longest) * (1 - JITTER * chance), min(failure.retry_after or 0, longest)
    )
    return min(now + round(wait * limits.SECOND), last)
