"""The RPCs for what is kept about an end user."""

from turnkeep import v1
from turnkeep_server.api.access.rpc import Rpc
from turnkeep_server.api.checks import fields
from turnkeep_server.api.handlers import listing
from turnkeep_server.api.handlers.services import Services
from turnkeep_server.base import limits
from turnkeep_server.store.memories import User

_MOST_ON_A_PAGE = limits.PAGE_BYTES // (4 * limits.MEMORY_CHARACTERS + 200)


async def list_memories(
    services: Services, request: v1.ListMemoriesRequest, rpc: Rpc
) -> v1.ListMemoriesResponse:
    user = User(rpc.owner, fields.user_id(request.user_id, required=True))
    limit = min(fields.page_size(request.page_size, listing.DEFAULT_PAGE_SIZE), _MOST_ON_A_PAGE)
    before = listing.place_in(rpc.owner, request, 1)[0] if request.page_token else None
    if request.query:
        found = await services.memories.search(user, request.query, limit)
        return v1.ListMemoriesResponse(memories=found)
    page, place = await services.memories.page(user, limit, before)
    token = "" if place is None else listing.page_token(rpc.owner, request, place)
    return v1.ListMemoriesResponse(memories=page, next_page_token=token)


async def delete_memory(
    services: Services, request: v1.DeleteMemoryRequest, rpc: Rpc
) -> v1.DeleteMemoryResponse:
    user = User(rpc.owner, fields.user_id(request.user_id, required=True))
    memory_id = fields.identifier("memory_id", request.memory_id, required=True)
    deleted = await services.memories.writes.delete(user, [memory_id])
    return v1.DeleteMemoryResponse(deleted=bool(deleted))


async def erase_user(
    services: Services, request: v1.EraseUserRequest, rpc: Rpc
) -> v1.EraseUserResponse:
    user = User(rpc.owner, fields.user_id(request.user_id, required=True))
    return await services.erasures.erase(user)
