"""Parks a turn's call until a wake time, so that a long wait holds no task and no lease."""

from turnkeep_server.core.log.state import SessionState, Turn
from turnkeep_server.core.rules.change import Change
from turnkeep_server.stored.v1.record_pb2 import Control, Wait


def park(change: Change, session: SessionState, turn: Turn, reason: str, wait: Wait) -> None:
    # Never this instant: the task that parks a call must end before another is started for it.
    wait.until = max(wait.until, change.now + 1)
    wait.since = turn.wait.since if turn.wait else change.now
    change.announce(session, control=Control(wait=wait), wait_reason=reason)
    change.progressed = True


def wake_time(turn: Turn) -> int | None:
    is_held = turn.pause_requested or turn.calls  # The calls are an agent CLI's approvals.
    return turn.wait.until if turn.wait and turn.is_parked and not is_held else None


def wake_if_due(change: Change, session: SessionState, turn: Turn) -> None:
    """The call is in flight again. It goes on showing why it waited until it is really made."""
    due = wake_time(turn)
    if turn.wait and due is not None and due <= change.now and change.may_start_work():
        awake = Wait()
        awake.CopyFrom(turn.wait)
        awake.until, awake.detail = 0, ""
        change.announce(session, control=Control(wait=awake))
