"""The RPC that mints end users' tokens."""

from turnkeep import v1
from turnkeep_server.api.access.rpc import Rpc
from turnkeep_server.api.checks import fields
from turnkeep_server.api.handlers.services import Services
from turnkeep_server.base import limits
from turnkeep_server.base.errors import Refusal, invalid
from turnkeep_server.core.log.records import micros


async def create_user_token(
    services: Services, request: v1.CreateUserTokenRequest, rpc: Rpc
) -> v1.CreateUserTokenResponse:
    if rpc.allowance is None:
        text = (
            "with auth off a caller needs no token, so this one would protect nothing; add [auth]"
        )
        raise Refusal(v1.ERROR_REASON_NOT_ALLOWED, text)
    fields.user_id(request.user_id, required=True)
    await fields.json_text("context_json", request.context_json, limits.CONTEXT_BYTES)
    life = micros(request.ttl) if request.HasField("ttl") else limits.DEFAULT_USER_TOKEN_LIFE
    if not 0 < life <= limits.LONGEST_USER_TOKEN_LIFE:
        raise invalid("ttl", "must be above zero, and at most 24 hours")
    fields.count("agent_ids", len(request.agent_ids), limits.USER_TOKEN_AGENTS)
    for index, agent_id in enumerate(request.agent_ids):
        place = f"agent_ids[{index}]"
        config = v1.AgentConfig(agent_id=fields.identifier(place, agent_id, required=True))
        if "@" in agent_id:
            raise invalid(place, "must name no version; to pin one, make the session with it")
        agents = await services.agents.reached(rpc.owner, config)
        try:
            rpc.allowance.check(config, agents)
            agents.resolve(config)
        except Refusal as refusal:
            raise refusal.at(place) from None
    return await services.user_tokens.mint(rpc.owner, request, life)
