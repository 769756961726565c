"""Parks a turn's call until a wake time, so that a long wait holds no task and no lease."""

from turnkeep_server.core.log.branches import wake_time
from turnkeep_server.core.log.state import SessionState, Turn
from turnkeep_server.core.rules.change import Change
from turnkeep_server.stored.v1.record_pb2 import Control, Wait


def park(change: Change, session: SessionState, turn: Turn, reason: str, wait: Wait) -> None:
    # Never this instant: the task that parks a call must end before another is started for it.
    wait.until = max(wait.until, change.now + 1)
    wait.since = turn.wait.since if turn.wait else change.now
    change.announce(session, control=Control(wait=wait), wait_reason=reason)
    change.progressed = True


def wake_if_due(change: Change, session: SessionState, turn: Turn) -> None:
    """The call is in flight again. It goes on showing why it waited until it is really made."""
    if turn.wait and wake_time(turn) <= change.now and change.may_start_work():
        awake = Wait()
        awake.CopyFrom(turn.wait)
        awake.until, awake.detail = 0, ""
        change.announce(session, control=Control(wait=awake))
