"""Recording what becomes of a tool call, up to its one result."""

from typing import Any

from turnkeep import v1
from turnkeep_server.base import limits
from turnkeep_server.core.log.records import micros, set_time
from turnkeep_server.core.log.state import UNDER_WAY, OpenCall, Phase, SessionState, Turn
from turnkeep_server.core.rules.change import Change
from turnkeep_server.stored.v1.record_pb2 import Settlement


def client_tool(config: v1.AgentConfig, name: str) -> v1.ToolSpec | None:
    return next((tool for tool in config.client_tools if tool.name == name), None)


def expiring(change: Change, call: v1.ToolCall, wait: int) -> v1.ToolCall:
    timed = v1.ToolCall()
    timed.CopyFrom(call)
    set_time(timed.expire_time, change.now + wait)
    return timed


def request_approval(
    change: Change,
    session: SessionState,
    turn: Turn,
    call: v1.ToolCall,
    action: v1.Action | None = None,
) -> None:
    wait = micros(session.config.approval_timeout) or limits.DEFAULT_APPROVAL_TIMEOUT
    requested = v1.ApprovalRequested(call=expiring(change, call, wait))
    if action is not None:
        # It is shown whole or not at all: a cut could hide what is being approved.
        waiting = (
            each.pending(Phase.AWAITING_APPROVAL) for each in (turn, change.root.active) if each
        )
        shown = {each.id: each.action.ByteSize() for pending in waiting for each in pending}
        if sum(shown.values()) + action.ByteSize() <= limits.ACTIONS_BYTES:
            requested.call.action.CopyFrom(action)
    record(change, session, turn.id, v1.Event(approval_requested=requested))


def record(
    change: Change, session: SessionState, turn_id: str, event: v1.Event, **private: Any
) -> None:
    """Appends an event that the caller must see. A subagent's goes into its root's log too."""
    turn, result = session.active, event.tool_finished.result
    if turn is not None and (open_call := turn.calls.get(result.tool_call_id)):
        change.settled.append((session, turn, open_call, result))
    change.emit(session, turn_id, event, **private)
    if not session.origin.parent_session_id:
        return
    root, body = change.root, getattr(event, event.WhichOneof("kind") or "")
    is_result = isinstance(body, v1.ToolFinished | v1.LateToolResult)
    subject = body.result if is_result else body.call
    call_id = subject.tool_call_id if is_result else subject.id
    subject.origin_session_id = session.id
    if not is_result and subject.arguments_json and root.active is not None:
        # The root shows the pending calls of all its subagents in one response.
        others = (
            each.call
            for each in root.active.mirrored.values()
            if each.call.id != call_id and each.phase is not Phase.ALLOWED
        )
        room = limits.INLINE_ARGUMENTS_BYTES - sum(call.ByteSize() for call in others)
        subject.arguments_json, subject.arguments_blob_id = change.store_json(
            session, subject.arguments_json, room
        )
    if shown := change.ledger(root).calls.get(call_id):
        change.emit(root, shown.turn_id, event)
    elif root.active is not None and (not is_result or call_id in root.active.mirrored):
        change.emit(root, root.active.id, event)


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
    decision.call.ClearField("action")
    record(change, session, turn.id, v1.Event(approval_decided=decision), digest=edit_digest)
    if not decision.allow:
        text = f"The call was denied, and did not run: {decision.reason or 'no reason was given'}"
        settle_with_error(change, session, turn, call, v1.TOOL_OUTCOME_DENIED, text)


def abandon(
    change: Change,
    session: SessionState,
    turn: Turn,
    open_call: OpenCall,
    why: str,
    settlement: Settlement | None = None,
) -> None:
    """Settles a call that will get no answer. If it was handed out, it may have happened."""
    if open_call.phase in UNDER_WAY or open_call.starts:
        outcome = v1.TOOL_OUTCOME_UNKNOWN
        text = (
            f"The outcome of this call is unknown: {why}. It may or may not have taken effect, "
            "so check before you repeat it."
        )
    else:
        outcome, text = v1.TOOL_OUTCOME_NOT_RUN, f"The call did not run: {why}."
    settle_with_error(change, session, turn, open_call.call, outcome, text, settlement)


def settle_with_error(
    change: Change,
    session: SessionState,
    turn: Turn,
    call: v1.ToolCall,
    outcome: v1.ToolOutcome.ValueType,
    text: str,
    settlement: Settlement | None = None,
) -> None:
    result = v1.ToolResult(
        tool_call_id=call.id, name=call.name, outcome=outcome, content=text, is_error=True
    )
    settle(change, session, turn, result, settlement)


def settle(
    change: Change,
    session: SessionState,
    turn: Turn,
    result: v1.ToolResult,
    settlement: Settlement | None = None,
) -> None:
    event = v1.Event(tool_finished=v1.ToolFinished(result=result))
    record(change, session, turn.id, event, settlement=settlement)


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
