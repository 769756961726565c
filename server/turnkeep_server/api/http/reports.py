"""A turn in words, for the protocols whose caller is another agent."""

from turnkeep import v1
from turnkeep_server.api.http.gateway import Gateway
from turnkeep_server.api.http.reads import whole


def activity(event: v1.Event) -> str:
    """What the agent is doing from this event on. Empty if that is no news."""
    match event.WhichOneof("kind"):
        case "iteration_started":
            return "Thinking."
        case "tool_started":
            return f"Running {event.tool_started.call.name}."
        case "tool_queued":
            return f"Waiting for a worker to run {event.tool_queued.call.name}."
        case "state_changed" if event.state_changed.wait_reason:
            return f"Waiting ({event.state_changed.wait_reason})."
    return ""


async def answer_of(gateway: Gateway, result: v1.AgentResult) -> str:
    """Empty unless the turn completed, so that half a reply never passes for the answer."""
    if result.state != v1.AGENT_STATE_COMPLETED:
        return ""
    if has_json(result):
        shown, blob_id = result.output_json, result.output_json_blob_id
    else:
        shown, blob_id = result.output, result.output_blob_id
    return await whole(gateway, result.session_id, shown, blob_id)


def has_json(result: v1.AgentResult) -> bool:
    return bool(result.output_json or result.output_json_blob_id)


def questions_of(waiting: v1.AgentResult | v1.Session) -> list[v1.ToolCall]:
    return [call for call in waiting.pending_tool_calls if call.question]


def why_no_answer(result: v1.AgentResult) -> str:
    """What the turn waits for, or how it fell short. Empty if it answered in full, or works on."""
    if result.state == v1.AGENT_STATE_FAILED:
        reason = v1.ErrorReason.Name(result.error.reason)
        return f"The turn failed ({reason}): {result.error.message}"
    if result.stop_reason == v1.STOP_REASON_REFUSAL:
        return f"The model refused to answer. {result.stop_detail}".strip()
    if result.stop_reason == v1.STOP_REASON_MAX_TOKENS:
        return "The answer was cut short at the model's token limit."
    if result.done and result.state != v1.AGENT_STATE_COMPLETED:
        return f"The turn was interrupted: {result.interrupt_reason or 'no reason was given'}"
    if result.blocked_by_turn_id:
        return "The turn is queued behind an earlier one of its session, which needs its caller."
    if result.state == v1.AGENT_STATE_PAUSED:
        return "The turn is paused until somebody resumes it."
    if questions := questions_of(result):
        return questions[0].question  # The next message answers the first.
    if result.pending_approvals:
        return f"The turn waits for approval of {_names(list(result.pending_approvals))}."
    if result.pending_tool_calls:
        return f"The turn waits for the result of {_names(list(result.pending_tool_calls))}."
    if result.state == v1.AGENT_STATE_WAITING_TOOL:  # An end user is not shown the call.
        return "The turn waits for the result of a tool."
    return ""


def _names(calls: list[v1.ToolCall]) -> str:
    return ", ".join(dict.fromkeys(call.name for call in calls))
