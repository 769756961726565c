"""Turns a request for a list into a query, and a place in the list into a page token and back."""

import contextlib

from google.protobuf.message import Message

from turnkeep import v1
from turnkeep_server.api.access.identity import Identity
from turnkeep_server.api.checks import fields
from turnkeep_server.base import limits
from turnkeep_server.base.errors import Refusal, invalid
from turnkeep_server.core.log.records import micros
from turnkeep_server.sessions.request_ids import fingerprint
from turnkeep_server.store import search
from turnkeep_server.store.rows import REPLAYS, SessionQuery, TurnPlace, TurnQuery

Listing = (
    v1.ListSessionsRequest
    | v1.ListTurnsRequest
    | v1.ListDeliveriesRequest
    | v1.ListSchedulesRequest
)
Paged = Listing | v1.ListMemoriesRequest | v1.ListAgentVersionsRequest

DEFAULT_PAGE_SIZE = 50
_DIGITS = 15  # For each number in a page token.
_LATEST_SECOND = 253_402_300_799  # The last that a Timestamp may hold.


def owner_listed(
    identity: Identity, request: Listing | v1.WatchFeedRequest | v1.GetUsageRequest
) -> str | None:
    """None is every owner."""
    wanted = fields.identifier("owner", request.owner)
    if "admin" in identity.scopes:
        return wanted or None
    if wanted not in ("", identity.owner):
        text = "only a token with the scope admin may list another owner's sessions"
        raise Refusal(v1.ERROR_REASON_SCOPE_MISSING, text, field="owner")
    return identity.owner


def query_for(
    owner: str | None, request: v1.ListSessionsRequest, *, is_end_user: bool
) -> SessionQuery:
    start_time, end_time = period(request)
    parent_id = fields.identifier("parent_session_id", request.parent_session_id)
    if parent_id and request.replays:
        raise invalid("replays", "a replay has no parent; leave parent_session_id empty")
    return SessionQuery(
        terms=search.terms_to_find(request.query, with_notes=not is_end_user),
        agent_id=fields.identifier("agent_id", request.agent_id),
        start_time=start_time,
        end_time=end_time,
        owner=owner,
        states=_states(request, "session"),
        state_before=_time(request, "state_before"),
        limit=fields.page_size(request.page_size, DEFAULT_PAGE_SIZE),
        max_bytes=limits.PAGE_BYTES,
        labels=fields.labels(request.labels),
        user_id=fields.user_id(request.user_id),
        has_pending_approvals=request.has_pending_approvals,
        parent_id=REPLAYS if request.replays else parent_id,
        before_position=place_in(owner, request, 1)[0] if request.page_token else None,
    )


def turn_query_for(owner: str | None, request: v1.ListTurnsRequest) -> TurnQuery:
    for index, reason in enumerate(request.error_reasons):
        if not reason or reason not in v1.ErrorReason.values():
            raise invalid(f"error_reasons[{index}]", f"{reason} is not an ErrorReason")
    start_time, end_time = period(request)
    return TurnQuery(
        owner=owner,
        limit=fields.page_size(request.page_size, DEFAULT_PAGE_SIZE),
        max_bytes=limits.PAGE_BYTES,
        states=_states(request, "turn"),
        reasons=sorted(set(request.error_reasons)),
        labels=fields.labels(request.labels),
        user_id=fields.user_id(request.user_id),
        session_id=fields.identifier("session_id", request.session_id),
        start_time=start_time,
        end_time=end_time,
        before=TurnPlace(*place_in(owner, request, 3)) if request.page_token else None,
    )


def period(request: Message) -> tuple[int | None, int | None]:
    start_time, end_time = _time(request, "start_time"), _time(request, "end_time")
    if start_time is not None and end_time is not None and end_time < start_time:
        raise invalid("end_time", "is before start_time")
    return start_time, end_time


def _states(request: v1.ListSessionsRequest | v1.ListTurnsRequest, subject: str) -> list[int]:
    for index, state in enumerate(request.states):
        if not state or state not in v1.AgentState.values():
            raise invalid(f"states[{index}]", f"{state} is not a state that a {subject} can be in")
    return sorted(set(request.states))


def _time(request: Message, field: str) -> int | None:
    time = getattr(request, field)
    if abs(time.seconds) > _LATEST_SECOND:
        raise invalid(field, "is not a valid time")
    return micros(time) if request.HasField(field) else None


def page_token(owner: str | None, request: Paged, *place: int) -> str:
    """It needs no secret, and so suits any replica: a place shows nobody another's sessions."""
    filters: Message = type(request)()
    filters.CopyFrom(request)
    filters.ClearField("page_size")
    filters.ClearField("page_token")
    check = fingerprint(
        owner or "", filters.SerializeToString(deterministic=True), *map(str, place)
    )
    return "".join(f"{number:0{_DIGITS}x}" for number in place) + check.hex()


def place_in(owner: str | None, request: Paged, numbers: int) -> list[int]:
    token = request.page_token
    with contextlib.suppress(ValueError):
        place = [int(token[n * _DIGITS : (n + 1) * _DIGITS], 16) for n in range(numbers)]
        if token == page_token(owner, request, *place):
            return place
    raise invalid_page_token()


def invalid_page_token() -> Refusal:
    text = "is not a next_page_token from a call with these filters; start again without it"
    return Refusal(v1.ERROR_REASON_INVALID_PAGE_TOKEN, text, field="page_token")
