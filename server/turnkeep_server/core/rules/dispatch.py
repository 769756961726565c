"""Sends each tool call on its way: to its approval, and then to whoever runs it."""

from turnkeep import v1
from turnkeep_server.base import limits
from turnkeep_server.core.log.records import micros
from turnkeep_server.core.log.state import Phase, SessionState, Turn
from turnkeep_server.core.log.tool_names import ASK_USER, DELEGATING, FOLLOW_UP
from turnkeep_server.core.rules import actions, calls, delays, questions, subagents, workers
from turnkeep_server.core.rules.change import Change
from turnkeep_server.core.rules.configs.agents import matches


def dispatch(change: Change, session: SessionState, turn: Turn) -> None:
    if not any(each.is_unsent for each in turn.calls.values()):
        return
    config, is_one_open = turn.agent, False  # Among the calls that go one at a time.
    for open_call in list(turn.calls.values()):
        call = open_call.call
        is_sequential = _is_sequential(change, config, call.name)
        if open_call.phase is Phase.ASKED and _needs_approval(config, call):
            calls.request_approval(change, session, turn, call, _action(change, config, call))
        elif open_call.is_unsent and not (is_sequential and is_one_open):
            _hand_out(change, session, turn, call)
        is_one_open |= is_sequential


def _needs_approval(config: v1.AgentConfig, call: v1.ToolCall) -> bool:
    gates = config.require_approval
    return bool(call.approval_reason) or any(matches(call.name, pattern) for pattern in gates)


def _is_sequential(change: Change, config: v1.AgentConfig, name: str) -> bool:
    if tool := calls.client_tool(config, name):
        return tool.sequential
    agents = change.agents
    return agents.works_in_folder(name) or any(matches(name, each) for each in agents.sequential)


def _action(change: Change, config: v1.AgentConfig, call: v1.ToolCall) -> v1.Action | None:
    is_ours = change.agents.works_in_folder(call.name) and not calls.client_tool(config, call.name)
    return actions.of_built_in(call) if is_ours else None


def _hand_out(change: Change, session: SessionState, turn: Turn, call: v1.ToolCall) -> None:
    tool = calls.client_tool(turn.agent, call.name)
    if tool is not None and tool.queue:
        workers.enqueue(change, session, turn, call, tool)
    elif tool is not None:
        wait = micros(tool.timeout) or limits.DEFAULT_TOOL_TIMEOUT
        requested = v1.ToolRequested(call=calls.expiring(change, call, wait))
        requested.call.for_user = tool.for_user
        calls.record(change, session, turn.id, v1.Event(tool_requested=requested))
    elif call.name == ASK_USER and calls.is_built_in(change, turn, ASK_USER):
        questions.ask(change, session, turn, call)
    elif call.name == FOLLOW_UP and calls.is_built_in(change, turn, FOLLOW_UP):
        delays.follow_up(change, session, turn, call)
    elif call.name.startswith(DELEGATING):
        subagents.delegate(change, session, turn, call)
    elif change.may_start_work():
        change.emit(session, turn.id, v1.Event(tool_started=v1.ToolStarted(call=call)))


def expire(change: Change, session: SessionState, turn: Turn) -> None:
    for call_id in list(turn.calls):
        open_call = turn.calls.get(call_id)
        if open_call is None or open_call.deadline is None:
            continue
        if open_call.phase in (Phase.QUEUED, Phase.WITH_WORKER):
            workers.expire(change, session, turn, open_call)
        elif open_call.deadline > change.now:
            continue
        elif open_call.phase is Phase.AWAITING_APPROVAL:
            decision = v1.ApprovalDecided(reason="nobody approved it in time", timed_out=True)
            calls.decide(change, session, turn, open_call.call, decision)
        else:
            calls.abandon(change, session, turn, open_call, "it timed out")
