"""Recording what becomes of a tool call, up to its one result."""

from collections.abc import Iterable
from typing import Any

from turnkeep import v1
from turnkeep_server.base import limits
from turnkeep_server.core.log import traces
from turnkeep_server.core.log.records import micros, set_time
from turnkeep_server.core.log.state import (
    UNDER_WAY,
    OpenCall,
    Phase,
    SessionState,
    Turn,
    child_turn_id,
)
from turnkeep_server.core.rules.change import Change
from turnkeep_server.stored.v1.record_pb2 import Admission, Settlement


def client_tool(config: v1.AgentConfig, name: str) -> v1.ToolSpec | None:
    return next((tool for tool in config.client_tools if tool.name == name), None)


def is_built_in(change: Change, turn: Turn, name: str) -> bool:
    return name in change.agents.built_in and client_tool(turn.agent, name) is None


def shown_bytes(turns: Iterable[Turn]) -> int:
    return sum(each.call.ByteSize() for turn in turns for each in turn.calls.values())


def expiring(change: Change, call: v1.ToolCall, wait: int) -> v1.ToolCall:
    timed = v1.ToolCall()
    timed.CopyFrom(call)
    set_time(timed.expire_time, change.now + wait)
    return timed


def wait_for_a_person(turn: Turn) -> int:
    return micros(turn.agent.approval_timeout) or limits.DEFAULT_APPROVAL_TIMEOUT


def request_approval(
    change: Change,
    session: SessionState,
    turn: Turn,
    call: v1.ToolCall,
    action: v1.Action | None = None,
) -> None:
    wait = wait_for_a_person(turn)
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
    result = event.tool_finished.result
    if turn := session.holder_of(result.tool_call_id):
        change.settled.append((session, turn, turn.calls[result.tool_call_id], result))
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
    if open_call.call.question:
        outcome, text = v1.TOOL_OUTCOME_UNKNOWN, f"The user did not answer: {why}."
    elif open_call.phase in UNDER_WAY or open_call.starts:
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


def admit_sequel(
    change: Change, session: SessionState, turn: Turn, call_id: str, message: v1.UserMessage
) -> None:
    """Admits the turn that follows from a call, with the context of the turn that made it."""
    if turn.is_low_priority:
        message.priority = v1.PRIORITY_LOW
    admission = Admission(context_json=turn.context_json, trace=traces.of_call(turn, call_id))
    change.emit(
        session, child_turn_id(call_id), v1.Event(user_message=message), admission=admission
    )


def abandon_background(change: Change, root: SessionState, why: str) -> None:
    for turn in root.background:
        for open_call in list(turn.calls.values()):
            abandon(change, root, turn, open_call, why)
