"""The contract's promises, checked from a session's events and never from the core's own state."""

from collections import Counter
from fnmatch import fnmatchcase
from itertools import pairwise

from tests.support.calls import kind, of_kind
from turnkeep import v1
from turnkeep_server.core.log.lifecycle import GROUPS, TRANSITIONS

GROUP_OF = {state: name for name, states in GROUPS.items() for state in states}


def check_numbering(events):
    assert [event.sequence for event in events] == list(range(1, len(events) + 1))
    assert all(a.time.ToMicroseconds() <= b.time.ToMicroseconds() for a, b in pairwise(events))


def check_turns(events):
    """Returns the turns that have not ended."""
    waiting, ended, active, iteration, in_iteration = [], set(), "", 0, False
    for event in events:
        turn = event.turn_id
        assert turn not in ended or kind(event) == "late_tool_result"
        match kind(event):
            case "user_message" if turn != active:
                assert turn not in waiting
                waiting.append(turn)
            case "turn_started":
                assert (active, waiting.pop(0)) == ("", turn)
                active, iteration = turn, 0
            case "iteration_started":
                iteration += 1
                assert (turn, event.iteration_started.iteration) == (active, iteration)
                assert not in_iteration
                in_iteration = True
            case "iteration_finished":
                assert (turn, event.iteration_finished.iteration) == (active, iteration)
                assert in_iteration
                in_iteration = False
            case "assistant_message" | "tool_requested" | "tool_finished" | "draft_discarded":
                assert turn == active and in_iteration
            case "turn_finished":
                result = event.turn_finished.result
                assert result.done and GROUP_OF[result.state] in ("Ended", "Stopped")
                assert result.HasField("error") == (result.state == v1.AGENT_STATE_FAILED)
                assert (result.turn_id, result.last_sequence) == (turn, event.sequence)
                ended.add(turn)
                if turn == active:
                    assert not in_iteration and result.iterations == iteration
                    active = ""
                else:
                    waiting.remove(turn)
    return [active, *waiting] if active else waiting


def check_calls(events):
    asked = [call.id for reply in of_kind(events, "assistant_message") for call in reply.tool_calls]
    assert len(set(asked)) == len(asked)
    config, unsettled, allowed, handed_out, unknown = None, set(), {}, set(), set()
    for event in events:
        body = getattr(event, kind(event))
        match kind(event):
            case "session_created" | "config_changed":
                config = body.config
            case "assistant_message":
                unsettled |= {call.id for call in body.tool_calls}
            case "approval_decided":
                assert body.call.id in unsettled and body.call.id not in allowed
                allowed[body.call.id] = body.call.arguments_json if body.allow else None
            case "tool_requested":
                call = body.call
                assert call.id in unsettled - handed_out and call.HasField("expire_time")
                if any(fnmatchcase(call.name, glob) for glob in config.require_approval):
                    assert allowed.get(call.id) == call.arguments_json
                handed_out.add(call.id)
            case "tool_finished":
                call_id, outcome = body.result.tool_call_id, body.result.outcome
                unsettled.remove(call_id)
                may_have_run = outcome in (v1.TOOL_OUTCOME_RETURNED, v1.TOOL_OUTCOME_UNKNOWN)
                assert may_have_run == (call_id in handed_out)
                if outcome == v1.TOOL_OUTCOME_UNKNOWN:
                    unknown.add(call_id)
            case "late_tool_result":
                unknown.remove(body.result.tool_call_id)
            case "iteration_started":
                assert not unsettled and body.iteration <= config.max_iterations
            case "iteration_finished":
                assert not unsettled


def check_drafts(events):
    ids = Counter(
        body.message_id
        for name in ("assistant_message", "draft_discarded")
        for body in of_kind(events, name)
    )
    assert set(ids.values()) <= {1}


def check_pauses(events):
    paused = False
    for event in events:
        match kind(event):
            case "state_changed":
                paused = event.state_changed.pause_requested
            case "turn_started":
                paused = False
            case "iteration_started" | "tool_requested":
                assert not paused


def check_states(events):
    """Returns the state that a reader of the log would show."""
    state, active = v1.AGENT_STATE_IDLE, ""
    for event in events:
        after = state
        match kind(event):
            case "turn_started":
                after, active = v1.AGENT_STATE_RUNNING, event.turn_id
            case "state_changed":
                after = event.state_changed.state
            case "turn_finished" if active in ("", event.turn_id):
                after, active = event.turn_finished.result.state, ""
            case "user_message":
                assert state != v1.AGENT_STATE_STOPPED
        move = GROUP_OF[state], GROUP_OF[after]
        assert move[0] == move[1] or move in TRANSITIONS, (move, event)
        state = after
    return state


def check_history(messages):
    """What providers demand of a request."""
    assert messages and messages[0].role == "user" and messages[-1].role != "assistant"
    unanswered, ids = [], []
    for message in messages:
        if message.role == "tool":
            assert message.answers is unanswered.pop(0)
        else:
            assert not unanswered
            assert message.text.strip() or message.calls or message.attachments
            unanswered = list(message.calls)
            ids += [call.provider_id or call.id for call in message.calls]
    assert not unanswered and len(set(ids)) == len(ids)
