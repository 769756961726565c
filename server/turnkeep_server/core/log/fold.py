"""Applies a record to a session's state. It applies facts, and decides nothing."""

from collections.abc import Callable
from dataclasses import replace

from turnkeep import v1
from turnkeep_server.base import limits
from turnkeep_server.core.log.cli_progress import TOOL_CHANNELS
from turnkeep_server.core.log.lifecycle import WORKS
from turnkeep_server.core.log.records import micros
from turnkeep_server.core.log.state import SessionState, State, Turn, due_time
from turnkeep_server.core.log.turn_fold import CONSULT_FACTS, TURN_FACTS, without
from turnkeep_server.stored.v1.record_pb2 import Control, Origin, Record, Snapshot

_END_OF_WAIT = ("turn_started", "iteration_started", "iteration_finished", "assistant_message")
_OF_A_CALL = (
    "approval_requested",
    "approval_decided",
    "tool_requested",
    "tool_queued",
    "tool_started",
    "tool_finished",
)
_FROM_OUTSIDE = (v1.MESSAGE_ORIGIN_CALLER, v1.MESSAGE_ORIGIN_SCHEDULE)


def apply(session: SessionState, kind: str, record: Record) -> None:
    event = record.event
    session.sequence = event.sequence
    session.update_time = micros(event.time)
    if session.wait_reason and kind in _END_OF_WAIT:
        session.wait_reason = ""
    if on_session := _SESSION_FACTS.get(kind):
        on_session(session, event, record)
    turn = session.active
    if session.background and (holder := _background_holder(session, kind, event)):
        TURN_FACTS[kind](holder, event, record)
        session.background = tuple(each for each in session.background if each.calls)
    elif turn is not None and turn.id == event.turn_id:
        turn.last_sequence = event.sequence
        if turn.is_consult:
            turn.batch = record.batch or turn.batch
            turn.cli = turn.cli.after(record)
            session.has_unstored_work |= (
                event.backend_event.channel in TOOL_CHANNELS or record.control.cli_answered.allowed
            )
        if on_turn := (CONSULT_FACTS if turn.is_consult else TURN_FACTS).get(kind):
            on_turn(turn, event, record)


def _background_holder(session: SessionState, kind: str, event: v1.Event) -> Turn | None:
    if kind not in _OF_A_CALL:
        return None
    body = getattr(event, kind)
    holder = session.holder_of(
        body.result.tool_call_id if kind == "tool_finished" else body.call.id
    )
    return holder if holder is not None and holder.is_background else None


def _enter(session: SessionState, state: State) -> None:
    if state != session.state:
        if session.active is not None and session.state in WORKS:
            session.active.worked += session.update_time - session.state_time
        session.state = state
        session.state_time = session.update_time


def _session_created(session: SessionState, event: v1.Event, record: Record) -> None:
    session.origin, session.is_led_by_user = record.origin, record.origin.from_user
    session.requested_config = record.origin.config
    session.config = event.session_created.config
    if session.config.agent_id or record.origin.earlier_agent_ids:
        session.agent_ids = frozenset((session.config.agent_id, *record.origin.earlier_agent_ids))
    session.config_sequence = event.sequence
    session.create_time = session.state_time = session.update_time


def _session_updated(session: SessionState, event: v1.Event, _: Record) -> None:
    updated, origin = event.session_updated, Origin()
    origin.CopyFrom(session.origin)
    origin.user_id, origin.title = updated.user_id, updated.title
    origin.labels.clear()
    origin.labels.update(updated.labels)
    session.origin = origin


def _config_changed(session: SessionState, event: v1.Event, _: Record) -> None:
    session.config = event.config_changed.config
    session.agent_ids |= {session.config.agent_id}
    session.config_sequence = event.sequence


def _user_message(session: SessionState, event: v1.Event, record: Record) -> None:
    admission, message = record.admission, event.user_message
    if message.origin in _FROM_OUTSIDE:
        session.follow_ups_in_a_row = session.background_calls_in_a_row = 0
        session.background_crashes = 0
        session.is_led_by_user = message.from_user
    if (active := session.active) is not None and active.id == event.turn_id:
        active.unheard_steers += not message.tool_call_id  # An answer is heard as a call's result.
        if message.tool_call_id and message.priority != v1.PRIORITY_LOW:
            active.is_low_priority = False  # Whoever answered is now waiting.
        active.instructions = message.instructions or active.instructions
        active.context_json = admission.context_json or active.context_json
        return
    turn = Turn(
        id=event.turn_id,
        config=admission.config if admission.HasField("config") else None,
        context_json=admission.context_json,
        attempt=message.attempt if message.HasField("attempt") else None,
        last_sequence=event.sequence,
        chain=admission.chain if admission.HasField("chain") else None,
        trace=admission.trace if admission.HasField("trace") else None,
        admit_time=session.update_time,
        instructions=message.instructions,
        is_low_priority=message.priority == v1.PRIORITY_LOW,
    )
    if message.origin == v1.MESSAGE_ORIGIN_FOLLOW_UP and not message.retry_of_turn_id:
        session.follow_ups_in_a_row += 1
    else:
        session.last_admitted_id = turn.id
    if message.HasField("start_time"):
        turn.merges_config = admission.merge_config
        turn.delay = v1.DelayedTurn(
            turn_id=turn.id,
            start_time=message.start_time,
            origin=message.origin,
            text=message.text[: limits.DELAYED_TEXT_CHARACTERS],
        )
        session.delayed = tuple(sorted((*session.delayed, turn), key=due_time))
    else:
        session.queued += (turn,)


def _turn_queued(session: SessionState, event: v1.Event, record: Record) -> None:
    turn = next(each for each in session.delayed if each.id == event.turn_id).copy()
    turn.delay, turn.admit_time = None, session.update_time
    if record.admission.HasField("config"):
        turn.config = record.admission.config
    session.delayed = tuple(each for each in session.delayed if each.id != turn.id)
    session.queued += (turn,)
    session.last_admitted_id = turn.id


def _tool_backgrounded(session: SessionState, event: v1.Event, _: Record) -> None:
    turn, call = session.active, event.tool_backgrounded.call
    assert turn is not None
    last = session.background[-1] if session.background else None
    if last is None or (last.id, last.iteration) != (turn.id, turn.iteration):
        last = Turn(turn.id, None, turn.context_json, None, event.sequence, is_background=True)
        last.iteration, last.ran_with, last.trace = turn.iteration, turn.ran_with, turn.trace
        last.is_low_priority = turn.is_low_priority
        session.background += (last,)
    last.calls = {**last.calls, call.id: replace(turn.calls[call.id], call=call)}
    turn.calls = without(turn.calls, call.id)
    session.background_calls_in_a_row += 1


def _turn_started(session: SessionState, event: v1.Event, _record: Record) -> None:
    session.active = turn = session.queued[0].copy()
    session.queued, turn.start_sequence = session.queued[1:], session.sequence
    session.trace, turn.start_time, turn.ran_with = turn.trace, session.update_time, session.config
    turn.agent_version = event.turn_started.agent_version
    session.has_run, turn.is_consult = True, bool(session.config.backend)
    turn.changes = None if turn.is_consult else session.changes  # A consult makes its own.
    if turn.config is not None:
        session.requested_config = turn.config
    _enter(session, v1.AGENT_STATE_RUNNING)


def _spend(session: SessionState, usage: v1.Usage) -> None:
    session.tokens = session.tokens.plus(usage)
    if session.active is not None:
        session.active.tokens = session.active.tokens.plus(usage)


def _assistant_message(session: SessionState, event: v1.Event, record: Record) -> None:
    session.offer_blob_id = record.sent.offer_blob_id or session.offer_blob_id
    _spend(session, event.assistant_message.usage)


def _pay_for_summary(session: SessionState, event: v1.Event, _: Record) -> None:
    _spend(session, event.compacted.usage)


def _stick_to_worker(session: SessionState, event: v1.Event, record: Record) -> None:
    if queue := record.handout.sticky_queue:
        session.sticky_workers = {**session.sticky_workers, queue: event.tool_started.worker_id}


def _settlement(session: SessionState, event: v1.Event, record: Record) -> None:
    if not record.HasField("settlement"):
        return
    settlement = record.settlement
    _spend(session, settlement.usage)
    session.sticky_workers = without(session.sticky_workers, settlement.lost_queue)
    if _background_holder(session, "tool_finished", event):
        session.background_crashes += settlement.crashed
    elif session.active is not None:
        session.active.subagent_calls += settlement.subagent_calls
        session.active.subagents_model_calls += settlement.model_calls
        session.active.tool_crashes += settlement.crashed
        if settlement.recorded_call:
            session.active.recorded_calls_used |= {settlement.recorded_call}
        if settlement.HasField("changes") and session.changes is None:
            session.active.changes = settlement.changes


def _state_changed(session: SessionState, event: v1.Event, record: Record) -> None:
    session.wait_reason = event.state_changed.wait_reason
    session.stopped |= record.control.stop
    session.backend_session_id = record.control.backend_session_id or session.backend_session_id
    if record.control.HasField("changes"):
        session.changes = _whole_changes(session.changes or v1.Changes(), record.control)
        if session.active is not None:
            session.active.changes = session.changes
    if record.control.HasField("snapshot"):
        keep_snapshot(session, record.control.snapshot)
    _spend(session, record.control.usage)
    _enter(session, event.state_changed.state)


def _whole_changes(last: v1.Changes, control: Control) -> v1.Changes:
    changes = v1.Changes()
    changes.files.extend(last.files[: control.same_first_files])
    changes.MergeFrom(control.changes)
    changes.files.extend(last.files[len(last.files) - control.same_last_files :])
    return changes


def keep_snapshot(session: SessionState, snapshot: Snapshot) -> None:
    session.snapshot, session.has_unstored_work = snapshot, False
    session.backend_session_id = snapshot.backend_session_id
    session.layer_ids = (*(() if snapshot.is_whole else session.layer_ids), *snapshot.layer_ids)


def _turn_finished(session: SessionState, event: v1.Event, _: Record) -> None:
    if any(turn.id == event.turn_id for turn in session.delayed):
        session.delayed = tuple(turn for turn in session.delayed if turn.id != event.turn_id)
        return
    if session.active is not None and session.active.id == event.turn_id:
        session.active = None
    else:
        if session.active is None and (ended := session.open_turn(event.turn_id)):
            session.trace = ended.trace
        session.queued = tuple(turn for turn in session.queued if turn.id != event.turn_id)
    if session.active is None:
        session.wait_reason = ""
        session.last_result = event.turn_finished.result
        _enter(session, session.last_result.state)


_SESSION_FACTS: dict[str, Callable[[SessionState, v1.Event, Record], None]] = {
    "session_created": _session_created,
    "session_updated": _session_updated,
    "config_changed": _config_changed,
    "user_message": _user_message,
    "turn_queued": _turn_queued,
    "turn_started": _turn_started,
    "tool_backgrounded": _tool_backgrounded,
    "assistant_message": _assistant_message,
    "compacted": _pay_for_summary,
    "tool_started": _stick_to_worker,
    "tool_finished": _settlement,
    "state_changed": _state_changed,
    "turn_finished": _turn_finished,
}
