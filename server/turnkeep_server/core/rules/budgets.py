"""Whether a turn, with its subagents, has used up its budget."""

from turnkeep import v1
from turnkeep_server.base import limits
from turnkeep_server.core.log.branches import TreeView, time_runs_out
from turnkeep_server.core.log.state import SessionState, Turn


def exceeded(session: SessionState, turn: Turn, tree: TreeView, now: int) -> v1.AgentError | None:
    if not session.config.HasField("budget"):
        return None
    budget, branch = session.config.budget, tree.branch(session.id)
    tokens, delegated = branch.tokens, branch.subagent_calls
    if budget.HasField("max_total_tokens") and tokens >= budget.max_total_tokens:
        text = f"the turn used {tokens:,} tokens; max_total_tokens is {budget.max_total_tokens:,}"
        return v1.AgentError(reason=v1.ERROR_REASON_TOKEN_BUDGET, message=text)
    if budget.HasField("max_subagent_calls") and delegated > budget.max_subagent_calls:
        text = f"the turn wanted more than its max_subagent_calls, {budget.max_subagent_calls}"
        return v1.AgentError(reason=v1.ERROR_REASON_SUBAGENT_BUDGET, message=text)
    if time_runs_out(session, turn) <= now:
        text = f"the turn ran for its whole max_duration, {budget.max_duration.ToJsonString()}"
        return v1.AgentError(reason=v1.ERROR_REASON_DURATION_BUDGET, message=text)
    return None


def no_more_model_calls(session: SessionState, tree: TreeView) -> v1.AgentError | None:
    """Why the session's turn may not call its model: its own budget, or that of a turn above it."""
    while True:
        config, parent_id = session.config, session.origin.parent_session_id
        most = config.budget.max_model_calls
        if not (most or parent_id):
            most = max(limits.DEFAULT_MODEL_CALLS, config.max_iterations)
        if most and tree.branch(session.id).model_calls >= most:
            text = f"the turn and its subagents wanted more than its max_model_calls, {most:,}"
            return v1.AgentError(reason=v1.ERROR_REASON_MODEL_CALL_BUDGET, message=text)
        if not parent_id:
            return None
        session = tree.session(parent_id)
