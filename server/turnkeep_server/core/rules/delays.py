"""Turns that wait for their time: a caller's, with `start_time`, and the agent's follow-ups."""

import json
import math

from turnkeep import v1
from turnkeep_server.base import limits
from turnkeep_server.base.errors import Refusal
from turnkeep_server.core.log.records import set_time
from turnkeep_server.core.log.state import SessionState, Turn, due_time
from turnkeep_server.core.rules import calls, endings
from turnkeep_server.core.rules.change import Change
from turnkeep_server.core.rules.configs import merging
from turnkeep_server.stored.v1.record_pb2 import Admission


def queue_those_due(change: Change, session: SessionState) -> None:
    while session.delayed and due_time(turn := session.delayed[0]) <= change.now:
        admission = None
        if turn.config is not None and turn.merges_config:
            try:  # Only now, so that it undoes nothing that was asked for in the meantime.
                admission = Admission(config=merging.merged(session.last_requested, turn.config))
            except Refusal as refusal:
                error = v1.AgentError(reason=refusal.reason, message=str(refusal))
                endings.fail(change, session, turn, error)
                continue
        change.emit(session, turn.id, v1.Event(turn_queued=v1.TurnQueued()), admission=admission)


def follow_up(change: Change, session: SessionState, turn: Turn, call: v1.ToolCall) -> None:
    if why := _why_not(session, call):
        calls.abandon(change, session, turn, turn.calls[call.id], why)
        return
    arguments = json.loads(call.arguments_json)
    note = v1.UserMessage(
        text=arguments["note"].encode(errors="replace").decode(),
        origin=v1.MESSAGE_ORIGIN_FOLLOW_UP,
    )
    set_time(note.start_time, change.now + math.ceil(arguments["after_seconds"] * limits.SECOND))
    change.emit(session, turn.id, v1.Event(tool_started=v1.ToolStarted(call=call)))
    calls.admit_sequel(change, session, turn, call.id, note)
    text = f"You will be given your note at {note.start_time.ToJsonString()}."
    result = v1.ToolResult(tool_call_id=call.id, content=text)
    calls.settle(change, session, turn, calls.returned(change, session, call.name, result))


def _why_not(session: SessionState, call: v1.ToolCall) -> str:
    own = [t for t in session.delayed if t.delay and t.delay.origin == v1.MESSAGE_ORIGIN_FOLLOW_UP]
    if session.origin.parent_session_id:
        return "a subagent cannot follow up, so tell the agent that called you"
    if call.arguments_blob_id:
        return "its arguments are too long"
    if len(own) >= limits.FOLLOW_UPS_WAITING or len(session.delayed) >= limits.DELAYED_TURNS:
        return "too many follow-ups are waiting already"
    if session.follow_ups_in_a_row >= limits.FOLLOW_UPS_IN_A_ROW:
        return "you have set as many follow-ups as you may until the user writes again"
    return ""
