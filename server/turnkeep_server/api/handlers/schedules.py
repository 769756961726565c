"""The RPCs of `ScheduleService`."""

from turnkeep import v1
from turnkeep_server.api.access.disclosure import problem_for
from turnkeep_server.api.access.rpc import Rpc
from turnkeep_server.api.checks import fields
from turnkeep_server.api.checks.schedules import check_schedule
from turnkeep_server.api.handlers import listing
from turnkeep_server.api.handlers.services import Services
from turnkeep_server.base import limits
from turnkeep_server.base.errors import Refusal
from turnkeep_server.store.schedules import ScheduleQuery

Naming = v1.DeleteScheduleRequest | v1.PauseScheduleRequest | v1.ResumeScheduleRequest


async def put(
    services: Services, request: v1.PutScheduleRequest, rpc: Rpc
) -> v1.PutScheduleResponse:
    schedule = await services.schedules.put(rpc.owner, check_schedule(request.schedule))
    return v1.PutScheduleResponse(schedule=_shown(schedule, rpc))


async def list_schedules(
    services: Services, request: v1.ListSchedulesRequest, rpc: Rpc
) -> v1.ListSchedulesResponse:
    owner = listing.owner_listed(rpc.identity, request)
    query = ScheduleQuery(
        fields.page_size(request.page_size, listing.DEFAULT_PAGE_SIZE),
        limits.PAGE_BYTES,
        owner,
        fields.identifier("schedule_id", request.schedule_id) or None,
        listing.place_in(owner, request, 1)[0] if request.page_token else 0,
    )
    page, place = await services.schedules.page(query)
    return v1.ListSchedulesResponse(
        schedules=[_shown(each, rpc) for each in page],
        next_page_token="" if place is None else listing.page_token(owner, request, place),
    )


async def delete(
    services: Services, request: v1.DeleteScheduleRequest, rpc: Rpc
) -> v1.DeleteScheduleResponse:
    return v1.DeleteScheduleResponse(deleted=await services.schedules.delete(*_named(request, rpc)))


async def trigger(
    services: Services, request: v1.TriggerScheduleRequest, rpc: Rpc
) -> v1.TriggerScheduleResponse:
    schedule_id = fields.identifier("schedule_id", request.schedule_id, required=True)
    turn = await services.schedules.trigger(rpc.caller(request.request_id), schedule_id)
    return v1.TriggerScheduleResponse(session_id=turn.session_id, turn_id=turn.turn_id)


async def pause(
    services: Services, request: v1.PauseScheduleRequest, rpc: Rpc
) -> v1.PauseScheduleResponse:
    schedule = await services.schedules.set_paused(*_named(request, rpc), paused=True)
    return v1.PauseScheduleResponse(schedule=_shown(schedule, rpc))


async def resume(
    services: Services, request: v1.ResumeScheduleRequest, rpc: Rpc
) -> v1.ResumeScheduleResponse:
    schedule = await services.schedules.set_paused(*_named(request, rpc), paused=False)
    return v1.ResumeScheduleResponse(schedule=_shown(schedule, rpc))


def _named(request: Naming, rpc: Rpc) -> tuple[str, str]:
    """The schedule's owner and id."""
    owner = fields.identifier("owner", request.owner) or rpc.owner
    if owner != rpc.owner and "admin" not in rpc.identity.scopes:
        text = "only a token with the scope admin may name another owner's schedule"
        raise Refusal(v1.ERROR_REASON_SCOPE_MISSING, text, field="owner")
    return owner, fields.identifier("schedule_id", request.schedule_id, required=True)


def _shown(schedule: v1.Schedule, rpc: Rpc) -> v1.Schedule:
    """Its refusal tells this caller no more than the same refusal of a call would."""
    if schedule.HasField("last_error"):
        error = schedule.last_error
        error.message = problem_for(Refusal(error.reason, error.message), rpc)
    return schedule
