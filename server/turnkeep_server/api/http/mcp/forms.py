"""Elicitation: a pending approval or question as a form, and what its user did with it."""

import msgspec

from turnkeep import v1
from turnkeep_server.api.http.gateway import Gateway
from turnkeep_server.api.http.jsonrpc import Json
from turnkeep_server.api.http.reads import whole
from turnkeep_server.api.http.reports import questions_of
from turnkeep_server.base.errors import Refusal, invalid, quoted

# Some clients accept a form with no fields unasked, so accepting alone allows nothing.
_APPROVAL = {
    "type": "object",
    "properties": {
        "allow": {"type": "boolean", "title": "Allow this call"},
        "reason": {"type": "string", "title": "Reason"},
    },
    "required": ["allow"],
}
_QUESTION = {
    "type": "object",
    "properties": {"answer": {"type": "string", "title": "Answer"}},
    "required": ["answer"],
}
# Somebody else, or a time-out, came first. The turn's answer says what became of the call.
_TOO_LATE = (
    v1.ERROR_REASON_DECISION_CONFLICT,
    v1.ERROR_REASON_TOOL_CALL_SETTLED,
    v1.ERROR_REASON_TOOL_RESULT_CONFLICT,
)


class Fields(msgspec.Struct):
    allow: bool = False
    reason: str | None = None  # A client may send null for a field that was left blank.
    answer: str = ""


class Filled(msgspec.Struct):
    action: str = "cancel"  # As for a client that answered with an error.
    content: Fields | None = None


def calls_for(waiting: v1.AgentResult | v1.Session, may_approve: bool) -> dict[str, v1.ToolCall]:
    """The calls that this caller can settle, each by the name of its form."""
    approvals = list(waiting.pending_approvals) if may_approve else []
    return {
        f"{kind}:{waiting.session_id}:{call.id}": call
        for kind, calls in (("approval", approvals), ("question", questions_of(waiting)))
        for call in calls
        if not call.background
    }


async def form_for(gateway: Gateway, session_id: str, call: v1.ToolCall) -> Json:
    if call.question:
        text, schema = call.question, _QUESTION
    else:
        arguments = await whole(gateway, session_id, call.arguments_json, call.arguments_blob_id)
        text = f"The agent asks to run {call.name} with {arguments}\n{call.approval_reason}"
        schema = _APPROVAL
    params = {"mode": "form", "message": text.strip(), "requestedSchema": schema}
    return {"method": "elicitation/create", "params": params}


async def submit(gateway: Gateway, name: str, filled: Filled) -> None:
    fields = filled.content if filled.action == "accept" else None
    request: v1.ConfirmToolCallRequest | v1.SubmitToolResultRequest
    match name.split(":"):
        case ["approval", session_id, call_id, *_]:
            request = v1.ConfirmToolCallRequest(
                session_id=session_id,
                tool_call_id=call_id,
                allow=fields is not None and fields.allow,
                reason=(fields.reason or "") if fields else "the user declined or dismissed it",
            )
        case ["question", session_id, call_id, *_]:
            answer = fields.answer if fields else "The user chose not to answer."
            result = v1.ToolResult(tool_call_id=call_id, content=answer, is_error=fields is None)
            request = v1.SubmitToolResultRequest(session_id=session_id, results=[result])
        case _:
            raise invalid("params", f"this server sent no form named {quoted(name)}")
    try:
        await gateway.call(request)
    except Refusal as refusal:
        if refusal.reason not in _TOO_LATE:
            raise
