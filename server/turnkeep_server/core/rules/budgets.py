"""Whether a turn, with its subagents, has used up its budget."""

from turnkeep import v1
from turnkeep_server.base import limits
from turnkeep_server.core.log.lifecycle import WORKS
from turnkeep_server.core.log.records import micros
from turnkeep_server.core.log.state import Sessions, SessionState, Turn, active_turns


def time_runs_out(session: SessionState, turn: Turn) -> int | None:
    allowed = micros(session.config.budget.max_duration)
    if not allowed or session.state not in WORKS:
        return None
    return session.state_time + allowed - turn.worked


def exceeded(
    session: SessionState, turn: Turn, sessions: Sessions, now: int
) -> v1.AgentError | None:
    if not session.config.HasField("budget"):
        return None
    budget = session.config.budget
    turns = [each for _, each in active_turns(session, sessions)]
    tokens = sum(each.tokens.input + each.tokens.output for each in turns)
    if budget.HasField("max_total_tokens") and tokens >= budget.max_total_tokens:
        text = f"the turn used {tokens:,} tokens; max_total_tokens is {budget.max_total_tokens:,}"
        return v1.AgentError(reason=v1.ERROR_REASON_TOKEN_BUDGET, message=text)
    delegated = sum(each.subagent_calls for each in turns)
    if budget.HasField("max_subagent_calls") and delegated > budget.max_subagent_calls:
        text = f"the turn wanted more than its max_subagent_calls, {budget.max_subagent_calls}"
        return v1.AgentError(reason=v1.ERROR_REASON_SUBAGENT_BUDGET, message=text)
    if (end := time_runs_out(session, turn)) is not None and end <= now:
        text = f"the turn ran for its whole max_duration, {budget.max_duration.ToJsonString()}"
        return v1.AgentError(reason=v1.ERROR_REASON_DURATION_BUDGET, message=text)
    return None


def no_more_model_calls(session: SessionState, sessions: Sessions) -> v1.AgentError | None:
    """Why the session's turn may not call its model: its own budget, or that of a turn above it."""
    while True:
        config, parent_id = session.config, session.origin.parent_session_id
        most = config.budget.max_model_calls
        if not (most or parent_id):
            most = max(limits.DEFAULT_MODEL_CALLS, config.max_iterations)
        made = (t.iteration + t.subagents_model_calls for _, t in active_turns(session, sessions))
        if most and sum(made) >= most:
            text = f"the turn and its subagents wanted more than its max_model_calls, {most:,}"
            return v1.AgentError(reason=v1.ERROR_REASON_MODEL_CALL_BUDGET, message=text)
        if not parent_id:
            return None
        session = sessions(parent_id)
