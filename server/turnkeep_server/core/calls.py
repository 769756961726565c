"""A tool call's way from the model's request, through its approval, to its one result."""

from turnkeep import v1
from turnkeep_server.core import limits
from turnkeep_server.core.agents import matches
from turnkeep_server.core.change import Change
from turnkeep_server.core.records import micros, set_time
from turnkeep_server.core.state import OpenCall, Phase, SessionState, Turn


def client_tool(config: v1.AgentConfig, name: str) -> v1.ToolSpec | None:
    return next((tool for tool in config.client_tools if tool.name == name), None)


def dispatch(change: Change, session: SessionState, turn: Turn) -> None:
    """Asks for the approvals that are needed, and hands out every call that may go."""
    config = session.config
    for open_call in list(turn.calls.values()):
        call = open_call.call
        if open_call.phase is Phase.ASKED and any(
            matches(call.name, pattern) for pattern in config.require_approval
        ):
            wait = micros(config.approval_timeout) or limits.DEFAULT_APPROVAL_TIMEOUT
            requested = v1.ApprovalRequested(call=_expiring(change, call, wait))
            change.emit(session, turn.id, v1.Event(approval_requested=requested))
        elif open_call.phase in (Phase.ASKED, Phase.ALLOWED):
            _hand_out(change, session, turn, call)


def _hand_out(change: Change, session: SessionState, turn: Turn, call: v1.ToolCall) -> None:
    tool = client_tool(session.config, call.name)
    assert tool is not None
    wait = micros(tool.timeout) or limits.DEFAULT_TOOL_TIMEOUT
    requested = v1.ToolRequested(call=_expiring(change, call, wait))
    change.emit(session, turn.id, v1.Event(tool_requested=requested))


def _expiring(change: Change, call: v1.ToolCall, wait: int) -> v1.ToolCall:
    timed = v1.ToolCall()
    timed.CopyFrom(call)
    set_time(timed.expire_time, change.world.now + wait)
    return timed


def expire(change: Change, session: SessionState, turn: Turn) -> None:
    for open_call in list(turn.calls.values()):
        if open_call.deadline is None or open_call.deadline > change.world.now:
            continue
        if open_call.phase is Phase.AWAITING_APPROVAL:
            decision = v1.ApprovalDecided(reason="nobody approved it in time", timed_out=True)
            decide(change, session, turn, open_call.call, decision)
        else:
            abandon(change, session, turn, open_call, "it timed out")


def decide(
    change: Change,
    session: SessionState,
    turn: Turn,
    call: v1.ToolCall,
    decision: v1.ApprovalDecided,
    edit_digest: bytes = b"",
) -> None:
    decision.call.CopyFrom(call)
    decision.call.ClearField("expire_time")
    change.emit(session, turn.id, v1.Event(approval_decided=decision), digest=edit_digest)
    if not decision.allow:
        text = f"The call was denied, and did not run: {decision.reason or 'no reason was given'}"
        settle_with_error(change, session, turn, call, v1.TOOL_OUTCOME_DENIED, text)


def abandon(
    change: Change, session: SessionState, turn: Turn, open_call: OpenCall, why: str
) -> None:
    """Settles a call that will get no answer. If it was handed out, it may have happened."""
    if open_call.phase is Phase.WITH_CALLER:
        outcome = v1.TOOL_OUTCOME_UNKNOWN
        text = (
            f"The outcome of this call is unknown: {why}. It may or may not have taken effect, "
            "so check before you repeat it."
        )
    else:
        outcome, text = v1.TOOL_OUTCOME_NOT_RUN, f"The call did not run: {why}."
    settle_with_error(change, session, turn, open_call.call, outcome, text)


def settle_with_error(
    change: Change,
    session: SessionState,
    turn: Turn,
    call: v1.ToolCall,
    outcome: v1.ToolOutcome.ValueType,
    text: str,
) -> None:
    result = v1.ToolResult(
        tool_call_id=call.id, name=call.name, outcome=outcome, content=text, is_error=True
    )
    change.emit(session, turn.id, v1.Event(tool_finished=v1.ToolFinished(result=result)))


def returned(
    change: Change, session: SessionState, name: str, given: v1.ToolResult
) -> v1.ToolResult:
    """A tool's own result, as the log shows it."""
    content, blob_id = change.store_text(session, given.content)
    return v1.ToolResult(
        tool_call_id=given.tool_call_id,
        name=name,
        outcome=v1.TOOL_OUTCOME_RETURNED,
        content=content,
        content_blob_id=blob_id,
        is_error=given.is_error,
        attachments=change.store_attachments(session, given.attachments),
    )
