"""Turns the core's change into the store's commit."""

from turnkeep import v1
from turnkeep_server.core.log import views
from turnkeep_server.core.log.lifecycle import NEEDS_CALLER
from turnkeep_server.core.log.records import format_for
from turnkeep_server.core.log.state import SessionState
from turnkeep_server.core.rules import work, workers
from turnkeep_server.core.rules.change import Change, Edit
from turnkeep_server.engine.quotas import QUEUED, WAITING
from turnkeep_server.store.rows import Append, Commit, Head, NewSession


def commit_for(change: Change, before: Head, replica: str, home: str, *, revoking: bool) -> Commit:
    """The lease follows the work: a tree is held for just as long as something is in flight."""
    world = change.world
    busy = work.in_flight(change.root, change.session)
    generation, holder = before.generation, before.holder
    if busy and (world.holds_lease or world.can_run):
        generation, holder = world.generation, replica
    elif not busy or revoking:
        generation, holder = generation + revoking, ""

    wake_time = None
    if not holder:
        is_due = busy or change.wants_to_run
        wake_time = world.now if is_due else work.next_deadline(change.root, change.session, world)
    head = Head(
        root_id=before.root_id,
        owner=change.root.origin.owner,
        version=before.version + 1,
        generation=generation,
        holder=holder,
        crashes=0 if change.progressed else before.crashes,
        format=max([before.format, *map(format_for, change.records())]),
        home=_home(change, busy, before.home, home),
    )
    appends = [_append_for(edit) for edit in change.edits.values() if edit.records]
    queued = workers.queued_calls(change.root, change.session)
    was_queued = (
        workers.queued_calls(change.tree.root, change.tree.session) if before.version else []
    )
    return Commit(
        head,
        appends,
        wake_time,
        queued_calls=None if queued == was_queued else queued,
        tallies=_tallies(change, before),
        winds_down=_winds_down(change, before),
    )


def _winds_down(change: Change, before: Head) -> bool:
    if not before.version or change.root.last_admitted_id != change.tree.root.last_admitted_id:
        return False
    turn = change.root.active
    return bool(change.ended or change.root.stopped or (turn and turn.ending))


def _home(change: Change, busy: list[work.Work], before: str, here: str) -> str:
    """Where its first consult begins. It moves only once a CLI has really run somewhere else."""
    if not before:
        return here if any(isinstance(item, work.Consult) for item in busy) else ""
    return here if any(each.control.backend_session_id for each in change.records()) else before


def _tallies(change: Change, before: Head) -> dict[str, int]:
    was = change.tree.root if before.version else SessionState(change.root.id)
    return _counted(was, change.root) | {
        name: total for name, total in change.tallies.items() if total
    }


def tallies_for_release(root: v1.Session) -> dict[str, int]:
    """Takes back what the session still counts for, if it could not be stopped first."""
    taken_back = {QUEUED: -root.queued_turns, WAITING: -(root.state in NEEDS_CALLER)}
    return {name: value for name, value in taken_back.items() if value}


def _counted(was: SessionState, after: SessionState) -> dict[str, int]:
    added = {
        QUEUED: len(after.queued) - len(was.queued),
        WAITING: (after.state in NEEDS_CALLER) - (was.state in NEEDS_CALLER),
    }
    return {name: value for name, value in added.items() if value}


def _append_for(edit: Edit) -> Append:
    state = edit.state
    summary = views.summary_of(state)
    first_sequence = edit.records[0].event.sequence
    origin = state.origin
    return Append(
        session_id=state.id,
        first_sequence=first_sequence,
        records=edit.encoded,
        state=state.state,
        state_time=state.state_time,
        has_pending_approvals=bool(summary.pending_approvals),
        config_sequence=state.config_sequence,
        summary=summary.SerializeToString(),
        blobs=edit.blobs,
        new=NewSession(origin.session_key, origin.parent_session_id, dict(origin.labels))
        if first_sequence == 1
        else None,
    )
