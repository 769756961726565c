"""The caller's answers to tool calls: results and approvals, also repeated, conflicting or late."""

import hashlib
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

from turnkeep import v1
from turnkeep_server.base import limits
from turnkeep_server.base.errors import Refusal, quoted
from turnkeep_server.core.log.ledger import CallEntry
from turnkeep_server.core.log.state import OpenCall, Phase, SessionState
from turnkeep_server.core.log.tree import Tree
from turnkeep_server.core.rules import calls, guarding, workers
from turnkeep_server.core.rules.change import Change


class Guarded(NamedTuple):
    """An answer or an edit as guards left it. A repeat is still known by what the caller sent."""

    text: str
    verdicts: Sequence[v1.GuardVerdict]
    attachments: Sequence[v1.Attachment] = ()


def digest(data: bytes) -> bytes:
    return hashlib.sha256(data).digest()[:16]


def submit_results(
    change: Change,
    root: SessionState,
    results: Iterable[v1.ToolResult],
    guarded: Mapping[str, Guarded] | None = None,
    from_user: bool = False,
) -> None:
    batch: dict[str, bytes] = {}
    for result in results:
        session, entry = _find(change, root, result.tool_call_id)
        if from_user and not entry.is_for_user:
            raise _no_such_call(result.tool_call_id)
        passed = guarded.get(result.tool_call_id) if guarded else None
        _take_result(change, session, entry, result, Phase.WITH_CALLER, batch, passed)


def respond(change: Change, session: SessionState, secret: str, result: v1.ToolResult) -> None:
    """A worker's answer."""
    ledger = change.ledger(session)
    if not workers.is_latest_token(ledger, result.tool_call_id, secret):
        raise workers.stale_token("is stale: its call has been queued again")
    _take_result(change, session, ledger.calls[result.tool_call_id], result, Phase.WITH_WORKER, {})


def _take_result(
    change: Change,
    session: SessionState,
    entry: CallEntry,
    result: v1.ToolResult,
    holder: Phase,
    batch: dict[str, bytes],
    guarded: Guarded | None = None,
) -> None:
    call_id, identity = result.tool_call_id, _identity(result)
    if earlier := batch.get(call_id) or entry.result_digest:
        if earlier != identity:
            text = f"tool call {call_id} already has a different result"
            raise Refusal(v1.ERROR_REASON_TOOL_RESULT_CONFLICT, text)
        return
    batch[call_id] = identity
    if guarded is not None:
        guarding.record(change, session, entry.turn_id, guarded.verdicts)
        result = v1.ToolResult(
            tool_call_id=call_id,
            content=guarded.text,
            is_error=result.is_error,
            attachments=guarded.attachments,
        )
    stored = calls.returned(change, session, entry.name, result)
    if entry.outcome == v1.TOOL_OUTCOME_UNKNOWN:
        event = v1.Event(late_tool_result=v1.LateToolResult(result=stored))
    elif entry.outcome:
        raise _settled(call_id, entry)
    elif _open_call(session, call_id).phase is holder:
        event = v1.Event(tool_finished=v1.ToolFinished(result=stored))
    else:
        text = f"tool call {call_id} was not handed to you; answer those in pending_tool_calls"
        raise Refusal(v1.ERROR_REASON_TOOL_CALL_NOT_HANDED_OUT, text)
    calls.record(change, session, entry.turn_id, event, digest=identity)


def _open_call(session: SessionState, call_id: str) -> OpenCall:
    if (turn := session.holder_of(call_id)) is None:
        text = f"tool call {call_id} is already settled"
        raise Refusal(v1.ERROR_REASON_TOOL_CALL_SETTLED, text)
    return turn.calls[call_id]


def _identity(result: v1.ToolResult) -> bytes:
    given = v1.ToolResult(
        content=result.content, is_error=result.is_error, attachments=result.attachments
    )
    return digest(given.SerializeToString(deterministic=True))


def confirm(
    change: Change,
    root: SessionState,
    call_id: str,
    decision: v1.ApprovalDecided,
    arguments_json: str,
    guarded: Guarded | None = None,
) -> None:
    """`arguments_json` is empty, or an edit that matches the tool's schema."""
    session, entry = _find(change, root, call_id)
    edit_digest = digest(arguments_json.encode()) if arguments_json else b""
    if entry.allowed is not None:
        if (entry.allowed, entry.edit_digest) == (decision.allow, edit_digest):
            return
        earlier = "allowed" if entry.allowed else "denied, or its approval timed out"
        text = f"tool call {call_id} was already {earlier}, and a decision cannot be changed"
        raise Refusal(v1.ERROR_REASON_DECISION_CONFLICT, text)
    if entry.outcome:
        raise _settled(call_id, entry)
    if _open_call(session, call_id).phase is not Phase.AWAITING_APPROVAL:
        text = f"tool call {call_id} does not wait for approval; answer those in pending_approvals"
        raise Refusal(v1.ERROR_REASON_APPROVAL_NOT_REQUESTED, text)

    # The time-out itself may be recorded late, if every server is full.
    if decision.allow and (_open_call(session, call_id).deadline or 0) <= change.now:
        text = f"the approval of tool call {call_id} has timed out, which counts as a denial"
        raise Refusal(v1.ERROR_REASON_DECISION_CONFLICT, text)

    turn = session.holder_of(call_id)
    assert turn is not None
    call = v1.ToolCall()
    call.CopyFrom(turn.calls[call_id].call)
    if guarded is not None:
        guarding.record(change, session, entry.turn_id, guarded.verdicts)
        arguments_json = guarded.text
    if arguments_json:
        turns = session.background if turn.is_background else [turn]
        shown = calls.shown_bytes(turns) - call.ByteSize()
        call.arguments_json, call.arguments_blob_id = change.store_json(
            session, arguments_json, limits.INLINE_ARGUMENTS_BYTES - shown
        )
        decision.edited = True
    calls.decide(change, session, turn, call, decision, edit_digest)


def find(tree: Tree, root_id: str, call_id: str) -> tuple[SessionState, CallEntry]:
    """The session that made the call, which may be a subagent's, and what is known of the call."""
    entry = tree.sessions[root_id].ledger.calls.get(call_id)
    origin_id = entry.origin_session_id or root_id if entry else ""
    if origin_id not in tree.sessions:  # A fork shows calls of its source's subagents.
        raise _no_such_call(call_id)
    return tree.session(origin_id), tree.sessions[origin_id].ledger.calls[call_id]


def _find(change: Change, root: SessionState, call_id: str) -> tuple[SessionState, CallEntry]:
    stored, entry = find(change.tree, root.id, call_id)
    return change.session(stored.id), entry


def _no_such_call(call_id: str) -> Refusal:
    text = f"this session has no tool call {quoted(call_id)}; use the id of a pending call"
    return Refusal(v1.ERROR_REASON_TOOL_CALL_NOT_FOUND, text)


def _settled(call_id: str, entry: CallEntry) -> Refusal:
    text = f"tool call {call_id} is already settled as {v1.ToolOutcome.Name(entry.outcome)}"
    return Refusal(v1.ERROR_REASON_TOOL_CALL_SETTLED, text)
