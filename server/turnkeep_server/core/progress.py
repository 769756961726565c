"""The agent loop's rules: what follows from where a turn stands."""

from turnkeep import v1
from turnkeep_server.core import calls, endings
from turnkeep_server.core.change import Change
from turnkeep_server.core.state import SessionState, Turn


def advance(change: Change, session: SessionState) -> None:
    """Takes every step that needs nothing from outside. Each change ends with this."""
    while _step(change, session):
        pass
    change.announce(session)


def _step(change: Change, session: SessionState) -> bool:
    """Returns whether another step may follow."""
    turn = session.active
    if turn is None:
        return bool(session.queued) and _start_turn(change, session)
    if turn.ending is not None:
        endings.end_early(change, session, turn, turn.ending)
        return session.active is None
    if turn.message_id:
        return False
    if turn.calls:
        calls.expire(change, session, turn)
        if not turn.pause_requested:
            calls.dispatch(change, session, turn)
        return not turn.calls
    if turn.in_iteration:
        _conclude_iteration(change, session, turn)
        return True
    _start_iteration(change, session, turn)
    return False


def _start_turn(change: Change, session: SessionState) -> bool:
    if not change.may_start_work():
        return False
    turn = session.queued[0]
    requested = session.requested_config if turn.config is None else turn.config
    config = change.world.agents.resolve(requested)
    if config != session.config:
        change.emit(session, turn.id, v1.Event(config_changed=v1.ConfigChanged(config=config)))
    started = v1.TurnStarted(generation=change.world.generation, attempt=turn.attempt)
    change.emit(session, turn.id, v1.Event(turn_started=started))
    return True


def _start_iteration(change: Change, session: SessionState, turn: Turn) -> None:
    if session.config.step_mode and not turn.step_granted:
        change.announce(session, pause_requested=True)
    if not turn.pause_requested and change.may_start_work():
        started = v1.IterationStarted(iteration=turn.iteration + 1)
        change.emit(session, turn.id, v1.Event(iteration_started=started))


def _conclude_iteration(change: Change, session: SessionState, turn: Turn) -> None:
    assert turn.last_reply is not None
    if not turn.last_reply.tool_calls and not turn.unheard_steers:
        endings.complete(change, session, turn)
    elif turn.iteration >= session.config.max_iterations:
        text = f"the model had no final answer after {turn.iteration} calls; raise max_iterations"
        error = v1.AgentError(reason=v1.ERROR_REASON_MAX_ITERATIONS, message=text)
        endings.fail(change, session, turn, error)
    else:
        endings.finish_iteration(change, session, turn, will_continue=True)
