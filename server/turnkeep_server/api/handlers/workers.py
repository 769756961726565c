"""The RPCs of `ToolWorkerService`."""

import math
import time

from turnkeep import v1
from turnkeep_server.api.access.blobs import check_blob_is_visible
from turnkeep_server.api.access.identity import expired_token
from turnkeep_server.api.access.rpc import Rpc
from turnkeep_server.api.checks import fields
from turnkeep_server.api.handlers.services import Services
from turnkeep_server.base.errors import invalid
from turnkeep_server.sessions.worker_queues import Token

POLL_SECONDS = 30.0


async def poll_tool_call(
    services: Services, request: v1.PollToolCallRequest, rpc: Rpc
) -> v1.PollToolCallResponse:
    # A call that is handed out just as the deadline passes would be lost.
    left = rpc.call.time_remaining()
    seconds = POLL_SECONDS if left is None else min(POLL_SECONDS, max(left / 2, left - 2))
    valid_for = (rpc.identity.expiry or math.inf) - time.time()
    response = await services.sessions.workers.poll(
        rpc.owner,
        fields.identifier("queue", request.queue, required=True),
        fields.identifier("worker_id", request.worker_id),
        min(seconds, valid_for),
    )
    if valid_for <= seconds and not response.HasField("call"):
        raise expired_token()
    return response


async def heartbeat_tool_call(
    services: Services, request: v1.HeartbeatToolCallRequest, rpc: Rpc
) -> v1.HeartbeatToolCallResponse:
    goes_on = await services.sessions.workers.heartbeat(rpc.owner, _token(request.token))
    return v1.HeartbeatToolCallResponse(cancelled=not goes_on)


async def respond_tool_call(
    services: Services, request: v1.RespondToolCallRequest, rpc: Rpc
) -> v1.RespondToolCallResponse:
    token, result = _token(request.token), request.result
    if not request.HasField("result"):
        raise invalid("result", "is required")
    if result.tool_call_id not in ("", token.call_id):
        raise invalid("result.tool_call_id", "is not that of the token's call; leave it empty")
    result.tool_call_id = token.call_id
    queries = services.sessions.queries

    async def read_blob(blob_id: str) -> bytes:
        await check_blob_is_visible(queries, rpc, token.session_id, blob_id)
        return await queries.blob(rpc.owner, token.session_id, "", blob_id)

    await fields.attachments("result.attachments", result.attachments, read_blob)
    await services.sessions.workers.respond(rpc.owner, token, result)
    return v1.RespondToolCallResponse()


def _token(text: str) -> Token:
    return Token.parse(fields.identifier("token", text, required=True))
