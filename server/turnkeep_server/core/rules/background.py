"""Calls that no turn waits for. They follow the rules of any call, and each ends in a new turn."""

from turnkeep import v1
from turnkeep_server.base import limits
from turnkeep_server.core.log.state import Phase, SessionState, Turn, child_turn_id
from turnkeep_server.core.rules import calls, dispatch, workers
from turnkeep_server.core.rules.change import Change
from turnkeep_server.core.rules.configs.agents import matches
from turnkeep_server.stored.v1.record_pb2 import Settlement


def detach(change: Change, session: SessionState, turn: Turn) -> None:
    """Past a limit, or in a subagent, whose caller needs its answer, the turn waits as usual."""
    for call in turn.calls_in(Phase.ASKED):
        tool = calls.client_tool(turn.agent, call.name)
        if not (
            tool.background
            if tool
            else any(matches(call.name, each) for each in change.agents.background)
        ):
            continue
        if (
            session.origin.parent_session_id
            or sum(len(each.calls) for each in session.background) >= limits.BACKGROUND_CALLS
            or session.background_calls_in_a_row >= limits.BACKGROUND_CALLS_IN_A_ROW
            # Each result is a new turn, so only a turn that waits can be failed for its crashes.
            or session.background_crashes >= limits.BACKGROUND_CRASHES
        ):
            return
        detached = v1.ToolBackgrounded(call=call)
        detached.call.background = True
        if call.arguments_json:  # One response shows the pending calls of many replies.
            room = limits.INLINE_ARGUMENTS_BYTES - calls.shown_bytes(session.background)
            stored = change.store_json(session, call.arguments_json, room)
            detached.call.arguments_json, detached.call.arguments_blob_id = stored
        change.emit(session, turn.id, v1.Event(tool_backgrounded=detached))


def tend(change: Change, root: SessionState) -> None:
    """Sends the calls on their way, and admits a turn for each that this change has settled."""
    for turn in root.background:
        dispatch.expire(change, root, turn)
        if not workers.is_held(root):
            dispatch.dispatch(change, root, turn)
    for _, turn, open_call, _ in change.settled:
        call_id = open_call.call.id
        if turn.is_background and not root.stopped:
            turn_id = child_turn_id(call_id)
            if turn_id not in change.ended and root.open_turn(turn_id) is None:
                message = v1.UserMessage(
                    origin=v1.MESSAGE_ORIGIN_BACKGROUND_RESULT, tool_call_id=call_id
                )
                calls.admit_sequel(change, root, turn, call_id, message)


def recover(change: Change, crashes: int) -> None:
    """Picks up the calls that a server was running when it died or gave up its lease."""
    root, blame = change.root, Settlement(crashed=True) if crashes else None
    for turn in root.background:
        for call in turn.calls_in(Phase.RUNNING):
            open_call = turn.calls[call.id]
            if change.agents.is_idempotent(call.name) and not (
                crashes and open_call.starts >= limits.FATAL_CRASHES
            ):
                change.emit(root, turn.id, v1.Event(tool_started=v1.ToolStarted(call=call)))
            else:
                why = "the server stopped while it ran"
                calls.abandon(change, root, turn, open_call, why, blame)
                blame = None
