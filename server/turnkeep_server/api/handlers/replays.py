"""The RPCs that look back at a turn: what its model was sent, and how it would go now."""

from turnkeep import v1
from turnkeep_server.api.access.rpc import Rpc
from turnkeep_server.api.checks import fields
from turnkeep_server.api.checks.configs import check_config
from turnkeep_server.api.handlers.services import Services
from turnkeep_server.api.handlers.turns import check_history, check_priority
from turnkeep_server.base import limits
from turnkeep_server.base.errors import invalid
from turnkeep_server.core.rules.copies import imports


async def get_model_request(
    services: Services, request: v1.GetModelRequestRequest, rpc: Rpc
) -> v1.GetModelRequestResponse:
    return await services.model_requests.get(
        rpc.owner,
        fields.session_id(request.session_id),
        fields.identifier("message_id", request.message_id, required=True),
    )


async def replay_turn(
    services: Services, request: v1.ReplayTurnRequest, rpc: Rpc
) -> v1.ReplayTurnResponse:
    if not request.HasField("saved"):
        fields.session_id(request.session_id)
        fields.identifier("turn_id", request.turn_id, required=True)
    elif request.session_id or request.turn_id:
        raise invalid("saved", "stands in for session_id and turn_id; leave those empty")
    else:
        await _check_saved(services, request.saved, rpc)
    check_priority(request.priority)
    await check_config(request.config)
    return await services.sessions.replays.start(rpc.caller(request.request_id), request)


async def _check_saved(services: Services, saved: v1.SavedTurn, rpc: Rpc) -> None:
    await check_history(services, saved.messages, rpc)
    if not saved.messages or saved.messages[-1].role != v1.ROLE_USER:
        raise imports.bad_history("saved.messages", "must end with the user's message")
    fields.count("saved.calls", len(saved.calls), limits.REPLAYED_CALLS)
    fields.text("saved.instructions", saved.instructions, limits.INSTRUCTIONS_BYTES)
    await fields.json_text("saved.context_json", saved.context_json, limits.CONTEXT_BYTES)
