"""Pause, resume, interrupt, abort and stop."""

from turnkeep import v1
from turnkeep_server.base.errors import Refusal
from turnkeep_server.core.log.state import SessionState, Turn
from turnkeep_server.core.rules import calls, consults, endings
from turnkeep_server.core.rules.change import Change
from turnkeep_server.stored.v1.record_pb2 import Control, Ending


def pause(change: Change, session: SessionState) -> None:
    if _active_turn(session, "pause").is_consult:
        raise consults.unsupported("cannot be paused; interrupt its turn instead")
    change.announce(session, pause_requested=True)


def resume(change: Change, session: SessionState) -> None:
    turn = _active_turn(session, "resume")
    if turn.pause_requested:
        steps = session.config.step_mode and not turn.in_iteration
        change.announce(
            session, pause_requested=False, control=Control(step=True) if steps else None
        )


def interrupt(change: Change, session: SessionState, turn_id: str, reason: str) -> str:
    """Returns the id of the turn that it ends, or nothing."""
    turn = session.open_turn(turn_id) if turn_id else next(iter(session.open_turns), None)
    if turn is None:
        return ""
    endings.take_back(change, session, turn, reason)
    return turn.id


def abort_attempt(
    change: Change, session: SessionState, attempt: v1.Attempt, turn_id: str, reason: str
) -> bool:
    """Returns whether it ends a turn."""
    turns = [
        turn
        for turn in session.open_turns
        if _is_attempt(turn.attempt, attempt) and turn_id in ("", turn.id)
    ]
    ledger = change.ledger(session)
    stale = attempt.dispatch_generation < ledger.dispatches.get(attempt.task_id, 0)
    # One that names a turn cannot have overtaken that turn's start.
    may_start_later = not (stale or session.stopped or (turn_id and not turns))
    if may_start_later and not ledger.is_aborted(attempt):
        change.announce(session, control=Control(aborted=attempt))
    for turn in turns:
        endings.take_back(change, session, turn, reason)
    return bool(turns)


def stop(change: Change, session: SessionState) -> None:
    if session.stopped:
        return
    ending = Ending(state=v1.AGENT_STATE_STOPPED, reason="the session was stopped")
    for turn in session.open_turns + session.delayed:
        endings.end_early(change, session, turn, ending)
    calls.abandon_background(change, session, ending.reason)
    change.announce(session, control=Control(stop=True))


def winds_down(change: Change) -> bool:
    """Whether the change ends a turn or a session, and brings no new message."""
    root = change.root
    if change.is_first or root.last_admitted_id != change.tree.root.last_admitted_id:
        return False
    return bool(change.ended or root.stopped or (root.active and root.active.ending))


def _active_turn(session: SessionState, action: str) -> Turn:
    if session.active is None:
        reason = v1.ERROR_REASON_NO_ACTIVE_TURN
        if session.stopped:
            reason = v1.ERROR_REASON_SESSION_STOPPED
        state = v1.AgentState.Name(session.state)
        raise Refusal(reason, f"there is no active turn to {action}: the session is {state}")
    return session.active


def _is_attempt(attempt: v1.Attempt | None, given: v1.Attempt) -> bool:
    return (
        attempt is not None
        and attempt.task_id == given.task_id
        and attempt.dispatch_generation == given.dispatch_generation
        and given.attempt_id in ("", attempt.attempt_id)
    )
