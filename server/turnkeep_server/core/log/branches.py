"""Sums up each branch of a tree, so that a decision need not walk the ones that it leaves alone.

A branch is a session's active turn, with all the subagents' turns that it waits on.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Protocol

from turnkeep_server.core.log.lifecycle import WORKS
from turnkeep_server.core.log.records import micros
from turnkeep_server.core.log.state import Phase, SessionState, Turn, subagent_ids
from turnkeep_server.core.log.tool_names import DELEGATING

NEVER = 2**63
_FOR_WORKERS = (Phase.QUEUED, Phase.WITH_WORKER)


@dataclass(slots=True)
class Branch:
    # Before this time, only a new record can move it on. It is 0 if something else can, such as
    # room on a server or a worker's silence.
    quiet_until: int
    in_flight: int = 0  # Model calls, server-side tools and consults.
    consults: int = 0  # Of those.
    tokens: int = 0
    model_calls: int = 0
    subagent_calls: int = 0


class TreeView(Protocol):
    """A tree as it is stored, or as a change has left it."""

    root_id: str

    @property
    def root(self) -> SessionState: ...

    def session(self, session_id: str) -> SessionState: ...

    def branch(self, session_id: str) -> Branch: ...


def branch_of(session: SessionState, tree: TreeView) -> Branch:
    turn = session.active
    if turn is None:
        return Branch(0 if session.queued else NEVER)
    is_calling = bool(turn.message_id) and not turn.is_parked
    branch = Branch(
        _quiet_until(session, turn),
        is_calling,
        is_calling and turn.is_consult,
        turn.tokens.input + turn.tokens.output,
        turn.iteration + turn.subagents_model_calls,
        turn.subagent_calls,
    )
    if turn.calls:
        branch.in_flight += len(turn.calls_in(Phase.RUNNING))
        for below in map(tree.branch, subagent_ids(turn)):
            branch.quiet_until = min(branch.quiet_until, below.quiet_until)
            branch.in_flight += below.in_flight
            branch.consults += below.consults
            branch.tokens += below.tokens
            branch.model_calls += below.model_calls
            branch.subagent_calls += below.subagent_calls
    return branch


def _quiet_until(session: SessionState, turn: Turn) -> int:
    if turn.ending is not None or not (turn.message_id or turn.calls):
        return 0
    until = min(time_runs_out(session, turn), wake_time(turn))
    for each in turn.calls.values():
        # A subagent needs no room to be called. It waits only for another call to end.
        if each.phase in _FOR_WORKERS or (
            each.is_unsent and not each.call.name.startswith(DELEGATING)
        ):
            return 0
        if each.deadline is not None:
            until = min(until, each.deadline)
    return until


def time_runs_out(session: SessionState, turn: Turn) -> int:
    if not session.config.HasField("budget") or session.state not in WORKS:
        return NEVER
    allowed = micros(session.config.budget.max_duration)
    return session.state_time + allowed - turn.worked if allowed else NEVER


def wake_time(turn: Turn) -> int:
    """Of a parked call. Calls that are open beside it are an agent CLI's approvals."""
    if turn.wait is None or turn.pause_requested or turn.calls:
        return NEVER
    return turn.wait.until or NEVER


def restless_turns(
    session: SessionState, tree: TreeView, now: int
) -> Iterator[tuple[SessionState, Turn]]:
    """The session's active turn and all that it waits on, less the branches that are quiet."""
    if (turn := session.active) is not None:
        yield session, turn
        for child_id in subagent_ids(turn):
            if tree.branch(child_id).quiet_until <= now:
                yield from restless_turns(tree.session(child_id), tree, now)


def lineage(session_id: str, tree: TreeView) -> list[str]:
    """The ids of the session and of those above it, whose branches it is part of."""
    ids = [session_id]
    while ids[-1] != tree.root_id:
        ids.append(tree.session(ids[-1]).origin.parent_session_id)
    return ids
