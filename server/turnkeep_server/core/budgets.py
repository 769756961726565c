"""Whether a turn, with its subagents, has used up its budget."""

from turnkeep import v1
from turnkeep_server.core.lifecycle import WORKS
from turnkeep_server.core.records import micros
from turnkeep_server.core.state import Sessions, SessionState, Turn, active_turns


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
