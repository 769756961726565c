"""Turns the core's change into the store's commit."""

from turnkeep_server.core import views, work
from turnkeep_server.core.change import Change, Edit
from turnkeep_server.core.records import FORMAT
from turnkeep_server.store.rows import Append, Commit, Head, NewSession


def commit_for(change: Change, before: Head, replica: str, *, revoking: bool) -> Commit:
    """The lease follows the work: a tree is held for just as long as something is in flight."""
    world = change.world
    busy = bool(work.in_flight(change.root))
    generation, holder = before.generation, before.holder
    if busy and (world.holds_lease or world.can_run):
        generation, holder = world.generation, replica
    elif not busy or revoking:
        generation, holder = generation + revoking, ""

    wake_time = None
    if not holder:
        wake_time = world.now if busy or change.wants_to_run else work.next_deadline(change.root)
    head = Head(
        root_id=before.root_id,
        owner=change.root.origin.owner,
        version=before.version + 1,
        generation=generation,
        holder=holder,
        crashes=0 if change.progressed else before.crashes,
        format=FORMAT,
    )
    appends = [_append_for(edit) for edit in change.edits.values() if edit.records]
    return Commit(head, appends, wake_time)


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
        new=NewSession(origin.session_key, "", dict(origin.labels))
        if first_sequence == 1
        else None,
    )
