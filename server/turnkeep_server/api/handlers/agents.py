"""The RPCs of `AgentService`. Each write reads the agent's row, and starts over if that changes."""

from dataclasses import replace

from turnkeep import v1
from turnkeep_server.api.access.rpc import Rpc
from turnkeep_server.api.checks import fields
from turnkeep_server.api.checks.configs import check_config
from turnkeep_server.api.handlers import listing
from turnkeep_server.api.handlers.services import Services
from turnkeep_server.base import limits
from turnkeep_server.base.errors import Refusal, invalid, quoted, too_large
from turnkeep_server.config.agents import AGENT_ID_RULE, is_agent_id
from turnkeep_server.core.rules.configs.agents import NamedAgent, subagents_named
from turnkeep_server.store.agents import AgentTable


async def put(services: Services, request: v1.PutAgentRequest, rpc: Rpc) -> v1.PutAgentResponse:
    agent_id, table = _changeable(services, request.agent_id), services.agents.table
    fields.text("description", request.description, limits.AGENT_DESCRIPTION_BYTES)
    config = await check_config(request.config)
    await _check_usable(services, rpc, agent_id, config)
    new = v1.AgentVersion(
        description=request.description, config=config, principal=rpc.identity.principal
    )
    new.create_time.GetCurrentTime()
    while True:
        row, current = await table.find(rpc.owner, agent_id)
        if current and (current.description, current.config) == (new.description, new.config):
            return v1.PutAgentResponse(version=current.version)
        if request.HasField("base_version") and request.base_version != row.current_version:
            now = f"version {current.version} is current" if current else "there is no such agent"
            text = f"is {request.base_version}, but {now}; make your edit again from there"
            raise Refusal(v1.ERROR_REASON_AGENT_VERSION_CONFLICT, text, field="base_version")
        await _check_room(table, rpc.owner, agent_id)
        new.version = number = row.last_version + 1
        if await table.save(row._replace(current_version=number, last_version=number), new):
            return v1.PutAgentResponse(version=number)


async def set_version(
    services: Services, request: v1.SetAgentVersionRequest, rpc: Rpc
) -> v1.SetAgentVersionResponse:
    agent_id, table = _changeable(services, request.agent_id), services.agents.table
    while True:
        row, wanted = await table.find(rpc.owner, agent_id, request.version)
        if not row.current_version:
            raise _not_found(agent_id)
        if wanted is None:
            text = f"{quoted(agent_id)} has no version {request.version}"
            raise Refusal(v1.ERROR_REASON_AGENT_NOT_FOUND, text, field="version")
        await _check_usable(services, rpc, agent_id, wanted.config)
        if await table.save(row._replace(current_version=wanted.version)):
            return v1.SetAgentVersionResponse(previous_version=row.current_version)


async def list_versions(
    services: Services, request: v1.ListAgentVersionsRequest, rpc: Rpc
) -> v1.ListAgentVersionsResponse:
    agent_id, table = _checked_id(request.agent_id), services.agents.table
    size = fields.page_size(request.page_size, listing.DEFAULT_PAGE_SIZE)
    newest = fields.not_negative("through_version", request.through_version)
    if request.page_token:
        [newest] = listing.place_in(rpc.owner, request, 1)
    row, _ = await table.find(rpc.owner, agent_id, 0)
    if not row.current_version:
        raise _not_found(agent_id)
    newest = newest or row.last_version
    page, more = await table.page(rpc.owner, agent_id, newest, size, limits.PAGE_BYTES)
    response = v1.ListAgentVersionsResponse(versions=page, current_version=row.current_version)
    if more and page:
        response.next_page_token = listing.page_token(rpc.owner, request, page[-1].version - 1)
    return response


async def delete(
    services: Services, request: v1.DeleteAgentRequest, rpc: Rpc
) -> v1.DeleteAgentResponse:
    """It also deletes one that an agent which the file gained later has hidden."""
    agent_id, table = _checked_id(request.agent_id), services.agents.table
    while True:
        row, _ = await table.find(rpc.owner, agent_id, 0)
        if not row.current_version or await table.save(row._replace(current_version=0)):
            return v1.DeleteAgentResponse(deleted=bool(row.current_version))


def _checked_id(agent_id: str) -> str:
    if not is_agent_id(agent_id):
        raise invalid("agent_id", f"must be {AGENT_ID_RULE}")
    return agent_id


def _changeable(services: Services, agent_id: str) -> str:
    if _checked_id(agent_id) == "default" or agent_id in services.agents.of_file().named:
        text = f"{quoted(agent_id)} is kept for the operator's file; choose another id"
        raise Refusal(v1.ERROR_REASON_AGENT_ID_TAKEN, text, field="agent_id")
    return agent_id


async def _check_usable(
    services: Services, rpc: Rpc, agent_id: str, config: v1.AgentConfig
) -> None:
    """As if it were current, and a request had named it."""
    if config.agent_id:
        raise invalid("config.agent_id", "must be unset: a stored agent builds on no other")
    agents = replace(services.agents.of_file(), stored={agent_id: NamedAgent(config)})
    agents = await services.agents.added(agents, rpc.owner, subagents_named(config))
    if rpc.allowance is not None:
        rpc.allowance.check(config, agents)
    naming = v1.AgentConfig(agent_id=agent_id, require_approval=config.require_approval)
    await services.checker().using(agents).check(naming)


async def _check_room(table: AgentTable, owner: str, agent_id: str) -> None:
    others, versions = await table.counts(owner, agent_id)
    if not versions and others >= limits.STORED_AGENTS:
        text = f"you have {others:,} stored agents, which is the limit; delete some"
        raise Refusal(v1.ERROR_REASON_TOO_LARGE, text)
    if versions >= limits.AGENT_VERSIONS:
        raise too_large("agent_id", versions, limits.AGENT_VERSIONS, "versions already")


def _not_found(agent_id: str) -> Refusal:
    text = f"you have stored no agent {quoted(agent_id)}"
    return Refusal(v1.ERROR_REASON_AGENT_NOT_FOUND, text, field="agent_id")
