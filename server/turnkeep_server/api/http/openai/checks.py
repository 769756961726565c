"""Refuses a request that is well formed, but would not do what its sender expects."""

from collections.abc import Iterable

from turnkeep import v1
from turnkeep_server.api.http.exchange import Exchange
from turnkeep_server.api.http.gateway import Gateway
from turnkeep_server.api.http.openai import ids
from turnkeep_server.api.http.openai.asks import Ask
from turnkeep_server.api.http.openai.errors import KEY_HEADER, Failure
from turnkeep_server.api.http.reads import named_session
from turnkeep_server.base.errors import invalid, quoted
from turnkeep_server.core.log.tool_names import ASK_USER


async def safe_if_retry(exchange: Exchange, gateway: Gateway, ask: Ask) -> None:
    """After a broken connection, no header of ours could have told the SDK not to retry."""
    is_retry = exchange.headers.get("x-stainless-retry-count", "0") != "0"
    if is_retry and await retry_needs_key(exchange, gateway, ask):
        text = (
            "the SDK has retried this request by itself, and if its first try started, the"
            " agent's tools would run twice; send an Idempotency-Key to make retries safe"
        )
        raise Failure(409, "idempotency_key_required", text)


async def retry_needs_key(exchange: Exchange, gateway: Gateway, ask: Ask) -> bool:
    """Whether a repeat could start a second turn that runs tools on the server."""
    if exchange.headers.get(KEY_HEADER) or not ask.message:
        return False
    if (await gateway.identity()).user:
        return True  # Its agent's tools are hidden.
    named = ids.parse(ask.previous_id).session_id if ask.previous_id else ask.conversation
    if named and (session := await named_session(gateway, named)):
        config = session.config
        if config.tools or config.backend or any(tool.queue for tool in config.client_tools):
            return True
    name = ask.config.agent_id
    return "@" in name or any(  # Only the current version's tools are listed.
        agent.tools or ":" not in agent.model  # A CLI's model has no provider.
        for agent in (await gateway.call(v1.ListAgentsRequest())).agents
        if agent.agent_id == name or (agent.is_default and name in ("", "default"))
    )


def no_built_in_names(ask: Ask) -> None:
    """A call to an end user's function of this name would look just like a question."""
    if any(tool.name == ASK_USER for tool in ask.config.client_tools):
        raise invalid("tools", f"{ASK_USER} is the name of a built-in tool; choose another")


def all_answered(ask: Ask, call_ids: Iterable[str]) -> None:
    if lacking := set(call_ids) - ask.answered:
        raise invalid("input", f"has no output for the function call {quoted(min(lacking))}")


def same_settings(ask: Ask, of_turn: v1.AgentConfig) -> None:
    added = {t.name for t in ask.config.client_tools} - {t.name for t in of_turn.client_tools}
    if added or ask.config.output_schema_json not in ("", of_turn.output_schema_json):
        text = "a turn keeps the tools and format of its first request; declare them there"
        raise invalid("tools" if added else "format", text)
