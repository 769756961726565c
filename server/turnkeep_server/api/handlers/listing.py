"""Turns a `ListSessions` request into a query, and a position into a page token and back."""

import contextlib

from turnkeep import v1
from turnkeep_server.api.access.identity import Identity
from turnkeep_server.api.checks import fields
from turnkeep_server.base import limits
from turnkeep_server.base.errors import Refusal, invalid
from turnkeep_server.core.log.records import micros
from turnkeep_server.sessions.request_ids import fingerprint
from turnkeep_server.store.rows import SessionQuery

DEFAULT_PAGE_SIZE = 50
_LATEST_SECOND = 253_402_300_799  # The last that a Timestamp may hold.


def owner_listed(identity: Identity, request: v1.ListSessionsRequest) -> str | None:
    """None is every owner."""
    wanted = fields.identifier("owner", request.owner)
    if "admin" in identity.scopes:
        return wanted or None
    if wanted not in ("", identity.owner):
        text = "only a token with the scope admin may list another owner's sessions"
        raise Refusal(v1.ERROR_REASON_SCOPE_MISSING, text, field="owner")
    return identity.owner


def query_for(owner: str | None, request: v1.ListSessionsRequest) -> SessionQuery:
    for index, state in enumerate(request.states):
        if not state or state not in v1.AgentState.values():
            raise invalid(f"states[{index}]", f"{state} is not a state that a session can be in")
    if abs(request.state_before.seconds) > _LATEST_SECOND:
        raise invalid("state_before", "is not a valid time")
    return SessionQuery(
        owner=owner,
        limit=fields.page_size(request.page_size, DEFAULT_PAGE_SIZE),
        max_bytes=limits.PAGE_BYTES,
        states=sorted(set(request.states)),
        labels=fields.labels(request.labels),
        has_pending_approvals=request.has_pending_approvals,
        state_before=micros(request.state_before) if request.HasField("state_before") else None,
        parent_id=fields.identifier("parent_session_id", request.parent_session_id),
        before_position=_position(owner, request) if request.page_token else None,
    )


def page_token(owner: str | None, request: v1.ListSessionsRequest, position: int) -> str:
    """It needs no secret, and so suits any replica: a position shows nobody another's sessions."""
    filters = v1.ListSessionsRequest()
    filters.CopyFrom(request)
    filters.ClearField("page_size")
    filters.ClearField("page_token")
    check = fingerprint(owner or "", filters.SerializeToString(deterministic=True), str(position))
    return f"{position:015x}{check.hex()}"


def _position(owner: str | None, request: v1.ListSessionsRequest) -> int:
    with contextlib.suppress(ValueError):
        position = int(request.page_token[:15], 16)
        if request.page_token == page_token(owner, request, position):
            return position
    text = "is not a next_page_token from a call with these filters; start again without it"
    raise Refusal(v1.ERROR_REASON_INVALID_PAGE_TOKEN, text, field="page_token")
