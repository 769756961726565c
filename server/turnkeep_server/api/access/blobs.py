"""The one thing in a session that the scope `work` may read."""

from turnkeep import v1
from turnkeep_server.api.rpc import Rpc
from turnkeep_server.base.errors import Refusal, quoted
from turnkeep_server.core.log.state import Phase
from turnkeep_server.sessions.queries import Reading


async def check_blob_is_visible(reading: Reading, rpc: Rpc, session_id: str, blob_id: str) -> None:
    """A blob's id is a hash of its content, so that it exists is itself not for a worker to see."""
    if "read" in rpc.identity.scopes:
        return
    async with reading.opened(rpc.owner, session_id) as live:
        turn = live.folded(session_id).state.active
        taken = turn.calls_in(Phase.WITH_WORKER) if turn else []
    if all(call.arguments_blob_id != blob_id for call in taken):
        text = f"{quoted(blob_id)} is not the arguments of a call that a worker is running"
        raise Refusal(v1.ERROR_REASON_BLOB_NOT_FOUND, text)
