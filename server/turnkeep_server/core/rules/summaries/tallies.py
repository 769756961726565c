"""The running totals that each commit adds to, so that an owner's limits need no scan."""

from turnkeep import v1
from turnkeep_server.core.log.lifecycle import NEEDS_CALLER
from turnkeep_server.core.log.state import BLANK_SESSION
from turnkeep_server.core.rules.change import Change
from turnkeep_server.core.rules.commands import end_users

QUEUED = "queued"  # Turns that have not started.
WAITING = "waiting"  # Sessions that wait for their callers.


def added_by(change: Change) -> dict[str, int]:
    was, now = BLANK_SESSION if change.is_first else change.tree.root, change.root
    added = {
        QUEUED: len(now.queued) - len(was.queued),
        WAITING: (now.state in NEEDS_CALLER) - (was.state in NEEDS_CALLER),
        **change.tallies,
    }
    if was.is_led_by_user:
        added[end_users.token_tally(now.origin.user_id, change.now)] = end_users.tokens_used(change)
    return {name: value for name, value in added.items() if value}


def added_by_release(root: v1.Session) -> dict[str, int]:
    """Takes back what the session still counts for, if it could not be stopped first."""
    added = {QUEUED: -root.queued_turns, WAITING: -(root.state in NEEDS_CALLER)}
    return {name: value for name, value in added.items() if value}
