"""Which state a session is in, and which may follow which."""

from turnkeep import v1
from turnkeep_server.core.log.state import Phase, Sessions, SessionState, State, subagents_of

IDLE = v1.AGENT_STATE_IDLE
QUEUED = v1.AGENT_STATE_QUEUED
RUNNING = v1.AGENT_STATE_RUNNING
TOOL_CALLING = v1.AGENT_STATE_TOOL_CALLING
WAITING_TOOL = v1.AGENT_STATE_WAITING_TOOL
WAITING_APPROVAL = v1.AGENT_STATE_WAITING_APPROVAL
PAUSED = v1.AGENT_STATE_PAUSED
COMPLETED = v1.AGENT_STATE_COMPLETED
INTERRUPTED = v1.AGENT_STATE_INTERRUPTED
FAILED = v1.AGENT_STATE_FAILED
STOPPED = v1.AGENT_STATE_STOPPED

WORKS = frozenset({RUNNING, TOOL_CALLING})
NEEDS_CALLER = frozenset({WAITING_TOOL, WAITING_APPROVAL, PAUSED})

# Within a group any state may follow any other. The docs' diagram is drawn from these two tables,
# and the property tests hold every log to them.
GROUPS: dict[str, frozenset[State]] = {
    "New": frozenset({IDLE}),
    "Working": frozenset({QUEUED, RUNNING, TOOL_CALLING}),
    "NeedsCaller": NEEDS_CALLER,
    "Ended": frozenset({COMPLETED, INTERRUPTED, FAILED}),
    "Stopped": frozenset({STOPPED}),
}
AT_REST = GROUPS["New"] | GROUPS["Ended"] | GROUPS["Stopped"]
UNFINISHED = GROUPS["Working"] | NEEDS_CALLER
TRANSITIONS: dict[tuple[str, str], str] = {
    ("New", "Working"): "a message",
    ("New", "Stopped"): "Stop",
    ("Working", "NeedsCaller"): "a client tool, an approval or a pause",
    ("Working", "Ended"): "the answer, a failure or Interrupt",
    ("Working", "Stopped"): "Stop",
    ("NeedsCaller", "Working"): "a result, a decision, a time-out or Resume",
    ("NeedsCaller", "Ended"): "Interrupt or a limit",
    ("NeedsCaller", "Stopped"): "Stop",
    ("Ended", "Working"): "the next message",
    ("Ended", "Stopped"): "Stop",
}


def state_of(
    session: SessionState, sessions: Sessions, *, pause_requested: bool, can_run: bool
) -> State:
    turn = session.active
    if turn is None:
        if session.stopped:
            return STOPPED
        if session.queued:
            return QUEUED
        return session.last_result.state if session.last_result else IDLE
    if turn.is_parked and pause_requested:
        return PAUSED
    if turn.message_id:
        return WAITING_APPROVAL if turn.calls else RUNNING  # Only a consult has both.
    phases = {open_call.phase for open_call in turn.calls.values()}
    if (
        pause_requested
        and not phases & {Phase.RUNNING, Phase.WITH_WORKER}
        and all(child.state in (PAUSED, QUEUED) for child in subagents_of(turn, sessions))
    ):
        return PAUSED
    if turn.pending(Phase.WITH_CALLER):
        return WAITING_TOOL
    if turn.pending(Phase.AWAITING_APPROVAL):
        return WAITING_APPROVAL
    if phases:
        return TOOL_CALLING
    return RUNNING if can_run else QUEUED
