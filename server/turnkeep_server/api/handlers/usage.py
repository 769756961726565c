"""`GetUsage`."""

import base64
import json
from contextlib import suppress
from dataclasses import replace

from turnkeep import v1
from turnkeep_server.api.access.rpc import Rpc
from turnkeep_server.api.checks import fields
from turnkeep_server.api.handlers import listing
from turnkeep_server.api.handlers.services import Services
from turnkeep_server.base import limits
from turnkeep_server.base.errors import invalid, quoted
from turnkeep_server.sessions.request_ids import fingerprint
from turnkeep_server.store.usage import GROUPS, LABEL, Place, UsageQuery


async def get_usage(
    services: Services, request: v1.GetUsageRequest, rpc: Rpc
) -> v1.GetUsageResponse:
    owner = listing.owner_listed(rpc.identity, request)
    query = UsageQuery(owner, _groups(request), *listing.period(request))
    after = _place_in(query, request.page_token) if request.page_token else ()
    rows, place = await services.usage.page(replace(query, after=after))
    return v1.GetUsageResponse(rows=rows, next_page_token=_token(query, place) if place else "")


def _groups(request: v1.GetUsageRequest) -> list[str]:
    fields.count("group_by", len(request.group_by), limits.USAGE_GROUPS)
    for index, name in enumerate(request.group_by):
        if name.startswith(LABEL) and name != LABEL:
            fields.identifier(f"group_by[{index}]", name.removeprefix(LABEL))
        elif name not in GROUPS:
            text = f"is {quoted(name)}, but must be {', '.join(GROUPS)} or {LABEL}KEY"
            raise invalid(f"group_by[{index}]", text)
    return list(dict.fromkeys(request.group_by))


def _token(query: UsageQuery, place: Place) -> str:
    """It holds the last row's keys, so a row that is added meanwhile shifts no later page."""
    keys = base64.urlsafe_b64encode(json.dumps(place).encode()).decode()
    return f"{keys}.{fingerprint(repr(query), keys).hex()}"


def _place_in(query: UsageQuery, token: str) -> Place:
    with suppress(ValueError, TypeError, RecursionError):
        place: Place = json.loads(base64.urlsafe_b64decode(token.partition(".")[0]))
        kinds = [int if name == "day" else str for name in query.group_by]
        if list(map(type, place)) == kinds and token == _token(query, place):
            return place
    raise listing.invalid_page_token()
