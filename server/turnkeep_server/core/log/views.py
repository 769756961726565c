"""What callers are shown of a session or a turn."""

from collections import deque

from turnkeep import v1
from turnkeep_server.base import limits
from turnkeep_server.core.log import lifecycle
from turnkeep_server.core.log.records import set_time
from turnkeep_server.core.log.state import Phase, SessionState, Turn
from turnkeep_server.stored.v1.record_pb2 import Wait


def summary_of(session: SessionState) -> v1.Session:
    """All of a `Session` but its config, which is large and seldom changes, and its replica."""
    view, origin = v1.Session(), session.origin
    view.session_id, view.session_key, view.owner = session.id, origin.session_key, origin.owner
    view.user_id, view.title, view.is_replay = origin.user_id, origin.title, session.is_replay
    view.parent_session_id = origin.parent_session_id
    view.forked_from_session_id = origin.forked_from_session_id
    view.state, view.wait_reason = session.state, session.wait_reason
    view.last_sequence, view.queued_turns = session.sequence, len(session.queued)
    session.tokens.show_in(view.usage)
    if origin.labels:
        view.labels.update(origin.labels)
    if session.trace is not None and session.trace.sampled:
        view.trace_id = session.trace.trace_id.hex()
    set_time(view.state_time, session.state_time)
    set_time(view.create_time, session.create_time)
    set_time(view.update_time, session.update_time)
    if turn := session.active:
        view.turn_id = turn.id
        view.pause_requested = turn.pause_requested
        _show_pending(view, turn)
        show_wait(view, turn.wait)
    elif last := session.last_result:
        view.turn_id = last.turn_id
        if session.state == lifecycle.FAILED:
            view.error.CopyFrom(last.error)
    for turn in session.background:
        view.background_calls += len(turn.calls)
        _show_pending(view, turn)
    if session.delayed:
        view.delayed_turns.extend(turn.delay for turn in session.delayed if turn.delay)
    return view


def is_at_rest(session: v1.Session) -> bool:
    """Whether nothing more will happen in it unless somebody sends a message."""
    return session.state in lifecycle.AT_REST and not (
        session.delayed_turns or session.background_calls
    )


def show_progress(result: v1.AgentResult, session: SessionState, turn: Turn) -> None:
    result.session_id, result.turn_id, result.iterations = session.id, turn.id, turn.iteration
    result.agent_version = turn.agent_version
    result.backend_session_id = session.backend_session_id
    turn.tokens.show_in(result.usage)
    if turn.attempt is not None:
        result.attempt.CopyFrom(turn.attempt)
    if turn.changes is not None:
        result.changes.CopyFrom(turn.changes)
    if reply := turn.last_reply:
        result.output = reply.text
        result.output_blob_id = reply.text_blob_id
        result.stop_detail = reply.stop_detail
        if reply.citations:
            result.citations.extend(reply.citations)


def result_so_far(session: SessionState, turn: Turn) -> v1.AgentResult:
    show_progress(result := v1.AgentResult(), session, turn)
    result.last_sequence = session.sequence
    if turn is session.active:
        result.state = session.state
        _show_pending(result, turn)
    else:
        result.state = lifecycle.QUEUED
        if session.active and session.state in lifecycle.NEEDS_CALLER and turn.delay is None:
            result.blocked_by_turn_id = session.active.id
    return result


def show_wait(view: v1.Session | v1.StateChanged, wait: Wait | None) -> None:
    if wait is not None and wait.until and wait.detail:
        view.wait_detail = wait.detail
        set_time(view.retry_time, wait.until)


def _show_pending(view: v1.Session | v1.AgentResult, turn: Turn) -> None:
    if turn.calls:
        view.pending_tool_calls.extend(turn.pending(Phase.WITH_CALLER))
        view.pending_approvals.extend(turn.pending(Phase.AWAITING_APPROVAL))


class TurnLists:
    """Gathers a result's three lists from its turn's events, keeping the newest that fit."""

    def __init__(self, result: v1.AgentResult) -> None:
        self._result = result
        self._room = limits.PAGE_BYTES - result.ByteSize()
        self._parts: deque[v1.AgentResult] = deque()

    def add(self, event: v1.Event) -> None:
        if event.turn_id != self._result.turn_id or (part := _part_for(event)) is None:
            return
        self._parts.append(part)
        self._room -= part.ByteSize()
        while self._room < 0 and self._parts:
            self._room += self._parts.popleft().ByteSize()
            self._result.truncated = True

    def result(self) -> v1.AgentResult:
        for part in self._parts:
            self._result.MergeFrom(part)
        return self._result


def _part_for(event: v1.Event) -> v1.AgentResult | None:
    match event.WhichOneof("kind"):
        case "user_message":
            sent = event.user_message
            message = v1.AgentMessage(
                role=v1.ROLE_USER,
                text=sent.text,
                text_blob_id=sent.text_blob_id,
                attachments=sent.attachments,
            )
            return v1.AgentResult(messages=[message])
        case "assistant_message":
            reply = event.assistant_message
            message = v1.AgentMessage(
                role=v1.ROLE_ASSISTANT,
                text=reply.text,
                text_blob_id=reply.text_blob_id,
                reasoning=reply.reasoning,
                reasoning_blob_id=reply.reasoning_blob_id,
                tool_calls=reply.tool_calls,
            )
            return v1.AgentResult(messages=[message], tool_calls=reply.tool_calls)
        case "tool_finished" if not event.tool_finished.result.origin_session_id:
            result = event.tool_finished.result
            message = v1.AgentMessage(
                role=v1.ROLE_TOOL,
                text=result.content,
                text_blob_id=result.content_blob_id,
                tool_call_id=result.tool_call_id,
                attachments=result.attachments,
            )
            return v1.AgentResult(messages=[message], tool_results=[result])
    return None
