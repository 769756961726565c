"""The agent loop's rules: what follows from where a turn stands."""

from turnkeep import v1
from turnkeep_server.base import limits
from turnkeep_server.base.errors import Refusal
from turnkeep_server.core.log.state import SessionState, Turn, subagent_ids, subagents_of
from turnkeep_server.core.rules import (
    background,
    budgets,
    consults,
    delays,
    dispatch,
    endings,
    guarding,
    parking,
    replays,
    subagents,
)
from turnkeep_server.core.rules.change import Change
from turnkeep_server.core.rules.configs.agents import subagents_named


def advance(change: Change, session: SessionState, *, held: bool = False) -> None:
    """Takes every step that needs nothing from outside. Each change ends with this.

    `held` says that the turn which this subagent works for is paused.
    """
    while True:
        if session.delayed:
            delays.queue_those_due(change, session)
        if (session.background or change.settled) and not session.origin.parent_session_id:
            background.tend(change, session)
        if not _step(change, session, held):
            break
    change.announce(session)


def _step(change: Change, session: SessionState, held: bool) -> bool:
    """Returns whether another step may follow."""
    turn = session.active
    if turn is None:
        return bool(session.queued) and not held and _start_turn(change, session)
    if turn.ending is not None:
        if not change.circumstances.leased_elsewhere and endings.has_files_to_store(
            change, session
        ):
            _end_subagents(change, session, turn)
        endings.end_early(change, session, turn, turn.ending)
        return session.active is None
    if session.origin.parent_session_id and turn.pause_requested != held and not turn.is_consult:
        change.announce(session, pause_requested=held)
    if _has_answered(turn):
        endings.complete(change, session, turn)
        return True
    # Only the lease's holder can end a turn that has work in flight, so it is left to notice.
    if not change.circumstances.leased_elsewhere and (
        error := budgets.exceeded(session, turn, change, change.now)
    ):
        endings.end_early(change, session, turn, endings.failing(error))
        return True
    if turn.message_id:
        dispatch.expire(change, session, turn)  # A consult's approvals.
        parking.wake_if_due(change, session, turn)
        return False
    if turn.calls:
        return _tend_calls(change, session, turn)
    if turn.in_iteration:
        _conclude_iteration(change, session, turn)
        return True
    if error := budgets.no_more_model_calls(session, change):
        endings.fail(change, session, turn, error)
        return True
    _start_iteration(change, session, turn)
    return False


def _end_subagents(change: Change, session: SessionState, turn: Turn) -> None:
    """Ends the subagents of a turn that is ending. One with files to store ends after that."""
    for child in subagents_of(turn, change.session):
        if child.active is not None:
            endings.end_early(change, child, child.active, endings.WITH_ITS_CALLER)
        advance(change, child, held=True)
    subagents.collect(change, session, turn)


def _has_answered(turn: Turn) -> bool:
    return (
        turn.in_iteration
        and not turn.message_id
        and turn.last_reply is not None
        and not turn.last_reply.tool_calls
        and not turn.unheard_steers
        and not (turn.output is not None and turn.output.problem)
    )


def _start_turn(change: Change, session: SessionState) -> bool:
    if not change.may_start_work():
        return False
    turn = session.queued[0]
    requested = session.requested_config if turn.config is None else turn.config
    try:
        config = change.agents.resolve(requested)
        for reference in subagents_named(config):
            change.agents.agent(reference, "config.tools")
        if session.is_replay:
            replays.check_config(config)
        elif session.has_run:
            consults.check_fixed(session.config, config, has_folder=bool(session.snapshot.id))
        if config.backend:
            agent_ids = guarding.agents_of(change.agents, session, change.session)
            guarding.check_cli(change.agents, agent_ids, "config.backend")
    except Refusal as refusal:  # Its agent has been changed or deleted since it was admitted.
        error = v1.AgentError(reason=refusal.reason, message=str(refusal))
        endings.fail(change, session, turn, error)
        return True
    if config != session.config:
        change.emit(session, turn.id, v1.Event(config_changed=v1.ConfigChanged(config=config)))
    event = v1.Event()
    started = event.turn_started
    started.generation = change.circumstances.generation
    if turn.attempt is not None:
        started.attempt.CopyFrom(turn.attempt)
    started.agent_version = change.agents.agent_of(requested).version
    if turn.trace is not None and turn.trace.sampled:
        started.trace_id = turn.trace.trace_id.hex()
    change.emit(session, turn.id, event)
    return True


def _start_iteration(change: Change, session: SessionState, turn: Turn) -> None:
    if session.config.step_mode and not (turn.step_granted or session.is_replay):
        change.announce(session, pause_requested=True)
    if not turn.pause_requested and change.may_start_work():
        event = v1.Event()
        event.iteration_started.iteration = turn.iteration + 1
        change.emit(session, turn.id, event)
        if session.is_replay:
            replays.steer(change, session, turn)


def _tend_calls(change: Change, session: SessionState, turn: Turn) -> bool:
    """Returns whether any was settled."""
    if session.is_replay:  # Every way in which a call can run lies below this.
        replays.answer_calls(change, session, turn)
        return True
    open_before = len(turn.calls)
    dispatch.expire(change, session, turn)
    if not turn.pause_requested:
        background.detach(change, session, turn)
        dispatch.dispatch(change, session, turn)
    for child_id in subagent_ids(turn):
        if _may_step(change, child_id, turn.pause_requested):
            advance(change, change.session(child_id), held=turn.pause_requested)
    subagents.collect(change, session, turn)
    return len(turn.calls) < open_before


def _may_step(change: Change, child_id: str, held: bool) -> bool:
    """The last change left no step to take, so a branch has one only if something is new for it."""
    if child_id in change.moved or change.branch(child_id).quiet_until <= change.now:
        return True
    turn = change.tree.session(child_id).active
    return turn is not None and turn.pause_requested != held


def _conclude_iteration(change: Change, session: SessionState, turn: Turn) -> None:
    problem = turn.output.problem if turn.output is not None and not turn.unheard_steers else ""
    is_last = turn.iteration >= session.config.max_iterations
    if problem and (is_last or turn.invalid_outputs > limits.OUTPUT_REPAIRS):
        text = f"the model's answer does not match output_schema_json: {problem}"
        error = v1.AgentError(reason=v1.ERROR_REASON_INVALID_OUTPUT, message=text, retryable=True)
        endings.fail(change, session, turn, error)
    elif is_last:
        text = f"the model had no final answer after {turn.iteration} calls; raise max_iterations"
        error = v1.AgentError(reason=v1.ERROR_REASON_MAX_ITERATIONS, message=text)
        endings.fail(change, session, turn, error)
    else:
        endings.finish_iteration(change, session, turn, will_continue=True)
