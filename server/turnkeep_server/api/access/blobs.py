"""The one thing in a session that the scope `work` may read."""

from turnkeep import v1
from turnkeep_server.api.access.rpc import Rpc
from turnkeep_server.base.errors import Refusal, quoted
from turnkeep_server.sessions.queries import Queries


async def check_blob_is_visible(queries: Queries, rpc: Rpc, session_id: str, blob_id: str) -> None:
    """Refuses a worker any other blob, as if it did not exist: an id tells of the content."""
    if "read" in rpc.identity.scopes or rpc.identity.user:  # `ChatBoundary` has checked a user.
        return
    taken = await queries.calls_with_workers(rpc.owner, session_id)
    if all(call.arguments_blob_id != blob_id for call in taken):
        text = f"{quoted(blob_id)} is not the arguments of a call that a worker is running"
        raise Refusal(v1.ERROR_REASON_BLOB_NOT_FOUND, text)
