"""The part of the fold that applies a record to one turn: its iterations, replies and calls."""

from collections.abc import Callable, Mapping
from typing import TypeVar

from turnkeep import v1
from turnkeep_server.core.log.records import micros
from turnkeep_server.core.log.state import OpenCall, Phase, Turn
from turnkeep_server.core.log.tool_names import DELEGATING
from turnkeep_server.stored.v1.record_pb2 import Record

T = TypeVar("T")


def without(mapping: Mapping[str, T], key: str) -> Mapping[str, T]:
    return {other: value for other, value in mapping.items() if other != key}


def _iteration_started(turn: Turn, event: v1.Event, _: Record) -> None:
    turn.iteration = event.iteration_started.iteration
    turn.in_iteration = True
    turn.unheard_steers = 0
    turn.step_granted = False
    _begin_draft(turn, event, _)


def _begin_draft(turn: Turn, event: v1.Event, _: Record) -> None:
    # Derived from the log, so that a server that takes over can name the draft it discards.
    turn.message_id = f"msg_{turn.id[-16:]}_{event.sequence}"


def _assistant_message(turn: Turn, event: v1.Event, record: Record) -> None:
    turn.last_reply = reply = event.assistant_message
    turn.message_id, turn.wait = "", None
    turn.calls = {}
    if reply.tool_calls:
        time = micros(event.time)
        turn.calls = {call.id: OpenCall(call, ask_time=time) for call in reply.tool_calls}
        turn.subagent_calls += sum(call.name.startswith(DELEGATING) for call in reply.tool_calls)
    turn.output = record.output if record.HasField("output") else None
    turn.invalid_outputs += turn.output is not None and bool(turn.output.problem)


def _move(turn: Turn, event: v1.Event, call: v1.ToolCall, phase: Phase) -> None:
    deadline = micros(call.expire_time) if call.HasField("expire_time") else None
    if call.origin_session_id:
        turn.mirrored = {**turn.mirrored, call.id: OpenCall(call, phase)}
        return
    was = turn.calls[call.id]
    starts = was.starts + event.HasField("tool_started")
    moved = OpenCall(
        call,
        phase,
        deadline,
        micros(event.time),
        starts,
        event.tool_started.worker_id,
        was.ask_time,
    )
    turn.calls = {**turn.calls, call.id: moved}


def _approval_requested(turn: Turn, event: v1.Event, _: Record) -> None:
    _move(turn, event, event.approval_requested.call, Phase.AWAITING_APPROVAL)


def _approval_decided(turn: Turn, event: v1.Event, _: Record) -> None:
    if event.approval_decided.allow:
        _move(turn, event, event.approval_decided.call, Phase.ALLOWED)


def _tool_requested(turn: Turn, event: v1.Event, _: Record) -> None:
    _move(turn, event, event.tool_requested.call, Phase.WITH_CALLER)


def _tool_queued(turn: Turn, event: v1.Event, _: Record) -> None:
    _move(turn, event, event.tool_queued.call, Phase.QUEUED)


def _tool_started(turn: Turn, event: v1.Event, record: Record) -> None:
    call = event.tool_started.call
    if call.child_session_id:
        _move(turn, event, call, Phase.DELEGATED)
    else:
        _move(turn, event, call, Phase.WITH_WORKER if record.HasField("handout") else Phase.RUNNING)


def _tool_finished(turn: Turn, event: v1.Event, _: Record) -> None:
    result = event.tool_finished.result
    if result.origin_session_id:
        turn.mirrored = without(turn.mirrored, result.tool_call_id)
    else:
        turn.calls = without(turn.calls, result.tool_call_id)


def _iteration_finished(turn: Turn, _event: v1.Event, _record: Record) -> None:
    turn.in_iteration = False
    turn.message_id, turn.wait = "", None


def _control(turn: Turn, event: v1.Event, record: Record) -> None:
    turn.pause_requested = event.state_changed.pause_requested
    turn.step_granted |= record.control.step
    if record.control.HasField("ending"):
        turn.ending = record.control.ending
    if record.control.HasField("wait"):
        turn.wait = record.control.wait
    if record.control.HasField("reservation"):
        turn.reservation = record.control.reservation


def _consult_message(turn: Turn, event: v1.Event, record: Record) -> None:
    if event.assistant_message.text:
        turn.last_reply = event.assistant_message
    _begin_draft(turn, event, record)


def _consult_asks(turn: Turn, event: v1.Event, _: Record) -> None:
    call = event.approval_requested.call
    asked = OpenCall(
        call, Phase.AWAITING_APPROVAL, micros(call.expire_time), ask_time=micros(event.time)
    )
    turn.calls = {**turn.calls, call.id: asked}


def _consult_decided(turn: Turn, event: v1.Event, _: Record) -> None:
    decision = event.approval_decided
    turn.decisions = {**turn.decisions, decision.call.id: decision}
    if decision.allow:  # The CLI runs it, and reports on it in its own events.
        turn.calls = without(turn.calls, decision.call.id)


TURN_FACTS: dict[str, Callable[[Turn, v1.Event, Record], None]] = {
    "iteration_started": _iteration_started,
    "draft_discarded": _begin_draft,
    "assistant_message": _assistant_message,
    "approval_requested": _approval_requested,
    "approval_decided": _approval_decided,
    "tool_requested": _tool_requested,
    "tool_queued": _tool_queued,
    "tool_started": _tool_started,
    "tool_finished": _tool_finished,
    "iteration_finished": _iteration_finished,
    "state_changed": _control,
}
CONSULT_FACTS = TURN_FACTS | {
    "assistant_message": _consult_message,
    "approval_requested": _consult_asks,
    "approval_decided": _consult_decided,
}
