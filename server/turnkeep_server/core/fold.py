"""Applies a record to a session's state. It applies facts, and decides nothing."""

from collections.abc import Callable

from turnkeep import v1
from turnkeep_server.core.records import micros
from turnkeep_server.core.state import OpenCall, Phase, SessionState, State, Turn
from turnkeep_server.stored.v1.record_pb2 import Record


def apply(session: SessionState, record: Record) -> None:
    event = record.event
    session.sequence = event.sequence
    session.update_time = micros(event.time)
    kind = event.WhichOneof("kind") or ""
    if on_session := _SESSION_FACTS.get(kind):
        on_session(session, event, record)
    turn = session.active
    if turn is not None and turn.id == event.turn_id:
        turn.last_sequence = event.sequence
        if on_turn := _TURN_FACTS.get(kind):
            on_turn(turn, event, record)


def _enter(session: SessionState, state: State) -> None:
    if state != session.state:
        session.state = state
        session.state_time = session.update_time


def _session_created(session: SessionState, event: v1.Event, record: Record) -> None:
    session.origin = record.origin
    session.requested_config = record.origin.config
    session.config = event.session_created.config
    session.config_sequence = event.sequence
    session.create_time = session.state_time = session.update_time


def _config_changed(session: SessionState, event: v1.Event, _: Record) -> None:
    session.config = event.config_changed.config
    session.config_sequence = event.sequence


def _user_message(session: SessionState, event: v1.Event, record: Record) -> None:
    if session.active is not None and session.active.id == event.turn_id:
        session.active.unheard_steers += 1
        return
    admission, message = record.admission, event.user_message
    turn = Turn(
        id=event.turn_id,
        config=admission.config if admission.HasField("config") else None,
        context_json=admission.context_json,
        attempt=message.attempt if message.HasField("attempt") else None,
        last_sequence=event.sequence,
    )
    session.queued += (turn,)
    session.last_admitted_id = turn.id


def _turn_started(session: SessionState, _event: v1.Event, _record: Record) -> None:
    session.active = turn = session.queued[0].copy()
    session.queued = session.queued[1:]
    if turn.config is not None:
        session.requested_config = turn.config
    _enter(session, v1.AGENT_STATE_RUNNING)


def _count_tokens(session: SessionState, event: v1.Event, _: Record) -> None:
    session.tokens = session.tokens.plus(event.assistant_message.usage)


def _state_changed(session: SessionState, event: v1.Event, record: Record) -> None:
    session.stopped |= record.control.stop
    _enter(session, event.state_changed.state)


def _turn_finished(session: SessionState, event: v1.Event, _: Record) -> None:
    if session.active is not None and session.active.id == event.turn_id:
        session.active = None
    else:
        session.queued = tuple(turn for turn in session.queued if turn.id != event.turn_id)
    if session.active is None:
        session.last_result = event.turn_finished.result
        _enter(session, session.last_result.state)


def _iteration_started(turn: Turn, event: v1.Event, _: Record) -> None:
    turn.iteration = event.iteration_started.iteration
    turn.in_iteration = True
    turn.unheard_steers = 0
    turn.step_granted = False
    _begin_draft(turn, event, _)


def _begin_draft(turn: Turn, event: v1.Event, _: Record) -> None:
    # Derived from the log, so that a server that takes over can name the draft it discards.
    turn.message_id = f"msg_{turn.id[-16:]}_{event.sequence}"


def _assistant_message(turn: Turn, event: v1.Event, _: Record) -> None:
    turn.last_reply = reply = event.assistant_message
    turn.message_id = ""
    turn.tokens = turn.tokens.plus(reply.usage)
    turn.calls = {call.id: OpenCall(call) for call in reply.tool_calls}


def _move(turn: Turn, call: v1.ToolCall, phase: Phase) -> None:
    deadline = micros(call.expire_time) if call.HasField("expire_time") else None
    turn.calls = {**turn.calls, call.id: OpenCall(call, phase, deadline)}


def _approval_requested(turn: Turn, event: v1.Event, _: Record) -> None:
    _move(turn, event.approval_requested.call, Phase.AWAITING_APPROVAL)


def _approval_decided(turn: Turn, event: v1.Event, _: Record) -> None:
    if event.approval_decided.allow:
        _move(turn, event.approval_decided.call, Phase.ALLOWED)


def _tool_requested(turn: Turn, event: v1.Event, _: Record) -> None:
    _move(turn, event.tool_requested.call, Phase.WITH_CALLER)


def _tool_finished(turn: Turn, event: v1.Event, _: Record) -> None:
    calls = dict(turn.calls)
    del calls[event.tool_finished.result.tool_call_id]
    turn.calls = calls


def _iteration_finished(turn: Turn, _event: v1.Event, _record: Record) -> None:
    turn.in_iteration = False
    turn.message_id = ""


def _control(turn: Turn, event: v1.Event, record: Record) -> None:
    turn.pause_requested = event.state_changed.pause_requested
    turn.step_granted |= record.control.step
    if record.control.HasField("ending"):
        turn.ending = record.control.ending


_SESSION_FACTS: dict[str, Callable[[SessionState, v1.Event, Record], None]] = {
    "session_created": _session_created,
    "config_changed": _config_changed,
    "user_message": _user_message,
    "turn_started": _turn_started,
    "assistant_message": _count_tokens,
    "state_changed": _state_changed,
    "turn_finished": _turn_finished,
}
_TURN_FACTS: dict[str, Callable[[Turn, v1.Event, Record], None]] = {
    "iteration_started": _iteration_started,
    "draft_discarded": _begin_draft,
    "assistant_message": _assistant_message,
    "approval_requested": _approval_requested,
    "approval_decided": _approval_decided,
    "tool_requested": _tool_requested,
    "tool_finished": _tool_finished,
    "iteration_finished": _iteration_finished,
    "state_changed": _control,
}
