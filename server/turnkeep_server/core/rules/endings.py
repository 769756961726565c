"""Ending turns. Every `turn_finished` is written here, once the turn's calls are settled."""

from turnkeep import v1
from turnkeep_server.core.log import views
from turnkeep_server.core.log.state import SessionState, Turn, child_turn_id, is_changing_files
from turnkeep_server.core.log.tool_names import WRITE_IN_FOLDER
from turnkeep_server.core.rules import calls, spend
from turnkeep_server.core.rules.change import Change
from turnkeep_server.stored.v1.record_pb2 import (
    MESSAGE_FATE_KEPT,
    MESSAGE_FATE_UNSPECIFIED,
    MESSAGE_FATE_WITHDRAWN,
    Control,
    Ending,
    MessageFate,
    Settlement,
)

WITH_ITS_CALLER = Ending(state=v1.AGENT_STATE_INTERRUPTED, reason="the turn that called it ended")
# While a model call waits for one of these, no model has taken it in.
_BEFORE_SENDING = (
    "provider_capacity",
    "provider_outage",
    "provider_rate_limit",
    "spend_limit",
    "memory",
)


def complete(change: Change, session: SessionState, turn: Turn) -> None:
    assert turn.last_reply is not None
    outcome = v1.AgentResult(
        state=v1.AGENT_STATE_COMPLETED, stop_reason=turn.last_reply.stop_reason
    )
    if turn.output is not None:
        outcome.output_json, outcome.output_json_blob_id = turn.output.json, turn.output.blob_id
    finish(change, session, turn, outcome)


def fail(change: Change, session: SessionState, turn: Turn, error: v1.AgentError) -> None:
    finish(change, session, turn, outcome_of(failing(error)))


def interrupt(change: Change, session: SessionState, turn: Turn, reason: str) -> None:
    end_early(change, session, turn, Ending(state=v1.AGENT_STATE_INTERRUPTED, reason=reason))


def take_back(change: Change, session: SessionState, turn: Turn, reason: str) -> None:
    """Interrupts the turn for its caller, and withdraws its message if no model has had it."""
    ending = Ending(state=v1.AGENT_STATE_INTERRUPTED, reason=reason)
    is_unsent = not turn.iteration or (
        turn.iteration == 1 and turn.last_reply is None and session.wait_reason in _BEFORE_SENDING
    )
    if turn is session.active and is_unsent:
        ending.message_fate = MESSAGE_FATE_WITHDRAWN
    end_early(change, session, turn, ending)


def displace(change: Change, session: SessionState, turn: Turn) -> None:
    """Interrupts the turn for a newer message, which the model then reads after the turn's own."""
    ending = Ending(state=v1.AGENT_STATE_INTERRUPTED, reason="a new message interrupted it")
    if turn is not session.active:
        ending.message_fate = MESSAGE_FATE_KEPT
    end_early(change, session, turn, ending)


def failing(error: v1.AgentError) -> Ending:
    return Ending(state=v1.AGENT_STATE_FAILED, error=error)


def has_files_to_store(change: Change, session: SessionState) -> bool:
    """Whether the turn's work must be stopped, and its folder stored, before the turn can end."""
    writers = [name for name in WRITE_IN_FOLDER if change.agents.works_in_folder(name)]
    return is_changing_files(session, change.session, writers)


def end_early(change: Change, session: SessionState, turn: Turn, ending: Ending) -> None:
    """Ends the turn now or, if another has something to add to its end, asks for that.

    The server that runs it has its partial text, and may have files to store.
    """
    circumstances = change.circumstances
    if turn is session.active and (
        circumstances.leased_elsewhere
        or (circumstances.holds_lease and has_files_to_store(change, session))
    ):
        if turn.ending is None:
            change.announce(session, control=Control(ending=ending))
    else:
        ending = turn.ending or ending
        finish(change, session, turn, outcome_of(ending), ending.message_fate)


def outcome_of(ending: Ending) -> v1.AgentResult:
    if ending.HasField("error"):
        return v1.AgentResult(
            state=ending.state, stop_reason=v1.STOP_REASON_ERROR, error=ending.error
        )
    return v1.AgentResult(
        state=ending.state, stop_reason=v1.STOP_REASON_INTERRUPTED, interrupt_reason=ending.reason
    )


def finish_iteration(
    change: Change, session: SessionState, turn: Turn, *, will_continue: bool
) -> None:
    event = v1.Event()
    finished = event.iteration_finished
    finished.iteration, finished.will_continue = turn.iteration, will_continue
    change.emit(session, turn.id, event)


def finish(
    change: Change,
    session: SessionState,
    turn: Turn,
    outcome: v1.AgentResult,
    fate: MessageFate.ValueType = MESSAGE_FATE_UNSPECIFIED,
) -> None:
    if turn.message_id and not turn.is_parked:
        spend.settle_unreported(change, session, turn)
        _keep_partial_reply(change, session, turn, outcome.stop_reason)
    for open_call in list(turn.calls.values()):
        settlement = _end_subagent(change, open_call.call)
        calls.abandon(change, session, turn, open_call, "the turn ended first", settlement)
    if turn.in_iteration:
        finish_iteration(change, session, turn, will_continue=False)
    event = v1.Event()
    views.show_progress(result := event.turn_finished.result, session, turn)
    result.MergeFrom(outcome)
    result.done = True
    result.last_sequence = session.sequence + 1
    change.emit(session, turn.id, event, message_fate=fate)
    change.progressed |= session.active is None
    change.ended[turn.id] = (turn, result)


def settlement_for(child_turn: Turn, result: v1.AgentResult) -> Settlement:
    return Settlement(
        usage=result.usage,
        subagent_calls=child_turn.subagent_calls,
        model_calls=child_turn.iteration + child_turn.subagents_model_calls,
        changes=result.changes if result.HasField("changes") else None,
    )


def _end_subagent(change: Change, call: v1.ToolCall) -> Settlement | None:
    if not call.child_session_id:
        return None
    child, turn_id = change.session(call.child_session_id), child_turn_id(call.id)
    if turn := child.open_turn(turn_id):
        finish(change, child, turn, outcome_of(WITH_ITS_CALLER))
    return settlement_for(*change.ended[turn_id])


def _keep_partial_reply(
    change: Change, session: SessionState, turn: Turn, stop_reason: v1.StopReason.ValueType
) -> None:
    draft = change.circumstances.draft(session.id, turn.message_id)
    if draft is None:
        # Readers may have seen deltas from a server that is gone, so they are told to drop them.
        reason = "the server that was receiving this reply did not answer"
        discarded = v1.DraftDiscarded(message_id=turn.message_id, reason=reason)
        change.emit(session, turn.id, v1.Event(draft_discarded=discarded))
    elif any(draft):
        keep_draft(change, session, turn, draft, stop_reason, partial=True)


def keep_draft(
    change: Change,
    session: SessionState,
    turn: Turn,
    draft: tuple[str, str],
    stop_reason: v1.StopReason.ValueType,
    *,
    partial: bool,
) -> None:
    message = v1.AssistantMessage(
        message_id=turn.message_id,
        model=session.config.model,
        stop_reason=stop_reason,
        partial=partial,
    )
    message.text, message.text_blob_id = change.store_text(session, draft[0])
    message.reasoning, message.reasoning_blob_id = change.store_text(session, draft[1])
    change.emit(session, turn.id, v1.Event(assistant_message=message))
