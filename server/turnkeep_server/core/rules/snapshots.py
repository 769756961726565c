"""Records a session's stored folder, and what its agent has changed there."""

import itertools
import operator
from collections.abc import Sequence

from turnkeep import v1
from turnkeep_server.core.log.state import SessionState
from turnkeep_server.core.rules.change import Change
from turnkeep_server.stored.v1.record_pb2 import Control, Snapshot


def keep(
    change: Change,
    session: SessionState,
    snapshot: Snapshot | None,
    layers: Sequence[bytes] = (),
    changes: v1.Changes | None = None,
    patch: Sequence[bytes] = (),
) -> None:
    """Records whichever of the two is new, so doing it twice is harmless."""
    control = Control()
    if snapshot is not None and snapshot.id != session.snapshot.id:
        control.snapshot.CopyFrom(snapshot)
        control.snapshot.layer_ids.extend(change.store_blob(session, each) for each in layers)
    if changes is not None and session.active is not None:
        control.changes.CopyFrom(changes)
        control.changes.patch_blob_id = change.store_parts(session, patch) if patch else ""
        if control.changes == session.active.changes:
            control.ClearField("changes")
        elif session.changes is not None:
            _leave_out_same_files(control, session.changes.files)
    if control.ListFields():
        change.announce(session, control=control)


def _leave_out_same_files(control: Control, last: Sequence[v1.ChangedFile]) -> None:
    files = control.changes.files
    first = control.same_first_files = _same_start(files, last)
    control.same_last_files = _same_start(files[first:][::-1], last[first:][::-1])
    del files[len(files) - control.same_last_files :], files[:first]


def _same_start(one: Sequence[v1.ChangedFile], other: Sequence[v1.ChangedFile]) -> int:
    return sum(itertools.takewhile(bool, map(operator.eq, one, other)))
