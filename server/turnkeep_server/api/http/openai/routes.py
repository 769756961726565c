"""Sends each request under /v1 to its endpoint, and lists the agents as models."""

from turnkeep import v1
from turnkeep_server.api.http.exchange import Exchange
from turnkeep_server.api.http.gateway import Gateway
from turnkeep_server.api.http.openai import completions, errors, responses
from turnkeep_server.base.errors import Refusal, forget_frames, quoted


async def serve(exchange: Exchange, gateway: Gateway) -> None:
    try:
        await _route(exchange, gateway)
    except Refusal as refusal:
        forget_frames(refusal)
        early = errors.of_refusal(refusal)
        # Its body may be unread, so it is not known whether a retry with no key would be taken.
        early.needs_key = True
        await errors.respond(exchange, early)
    except errors.Failure as failure:
        forget_frames(failure)
        await errors.respond(exchange, failure)


async def _route(exchange: Exchange, gateway: Gateway) -> None:
    match exchange.method, *exchange.path.strip("/").split("/")[1:]:
        case "POST", "responses":
            await responses.create(exchange, gateway)
        case "GET", "responses", response_id:
            await responses.retrieve(exchange, gateway, response_id)
        case "POST", "responses", response_id, "cancel":
            await responses.cancel(exchange, gateway, response_id)
        case "DELETE", "responses", response_id:
            await responses.delete(exchange, gateway, response_id)
        case "POST", "chat", "completions":
            await completions.create(exchange, gateway)
        case "GET", "models":
            models = [_model(name) for name in await _agent_ids(gateway)]
            await exchange.respond_json(200, {"object": "list", "data": models})
        case "GET", "models", name:
            if name not in await _agent_ids(gateway):
                raise errors.Failure(404, "model_not_found", f"no agent is named {quoted(name)}")
            await exchange.respond_json(200, _model(name))
        case _:
            await gateway.identity()
            text = "this server has only /v1/responses, /v1/chat/completions and /v1/models"
            raise errors.Failure(404, "unknown_url", text)


async def _agent_ids(gateway: Gateway) -> list[str]:
    named = [agent.agent_id for agent in (await gateway.call(v1.ListAgentsRequest())).agents]
    if named and (await gateway.identity()).user:
        return named
    return list(dict.fromkeys(["default", *named]))


def _model(agent_id: str) -> dict[str, object]:
    return {"id": agent_id, "object": "model", "created": 0, "owned_by": "turnkeep"}
