"""`UpdateSession`, and the rule that a session's user never changes once it is set."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass

from turnkeep import v1
from turnkeep_server.base import limits
from turnkeep_server.base.errors import Refusal, too_large
from turnkeep_server.core.log.state import SessionState
from turnkeep_server.core.rules.change import Change


@dataclass(frozen=True, slots=True)
class Update:
    labels: Mapping[str, str]
    remove_labels: Collection[str]
    user_id: str
    title: str | None  # None keeps the session's.


def update(change: Change, root: SessionState, given: Update) -> None:
    origin = root.origin
    if origin.user_id:
        check_user(root, given.user_id)
    labels = {key: origin.labels[key] for key in origin.labels if key not in given.remove_labels}
    labels.update(given.labels)
    if len(labels) > limits.LABELS:
        raise too_large("labels", len(labels), limits.LABELS, "entries with the session's own")
    user_id = origin.user_id or given.user_id
    title = origin.title if given.title is None else given.title
    for session in map(change.session, change.tree.sessions):
        was, its_title = session.origin, title if session is root else ""
        if (labels, user_id, its_title) != (dict(was.labels), was.user_id, was.title):
            updated = v1.SessionUpdated(labels=labels, user_id=user_id, title=its_title)
            change.emit(session, "", v1.Event(session_updated=updated))


def check_user(session: SessionState, user_id: str) -> None:
    """So that one user's words never land in a session that is not theirs. Empty is any user."""
    if user_id and user_id != session.origin.user_id:
        if session.origin.user_id:
            text = "the session belongs to another user, and that cannot be changed"
        else:
            text = "the session has no user; to make it this user's, call UpdateSession first"
        raise Refusal(v1.ERROR_REASON_USER_MISMATCH, text, field="user_id")
