"""Which of the operator's guards bind a session, and what follows from that.

A guard that has once bound a session binds it for good, with its subagents and its forks. So no
config that a request sends can shed one.
"""

from collections.abc import Collection, Iterable

from turnkeep import v1
from turnkeep_server.base.errors import Refusal, quoted
from turnkeep_server.core.log.state import Sessions, SessionState
from turnkeep_server.core.rules.change import Change
from turnkeep_server.core.rules.configs.agents import Agents

INPUT, OUTPUT, TOOL_CALL = v1.GUARD_STAGE_INPUT, v1.GUARD_STAGE_OUTPUT, v1.GUARD_STAGE_TOOL_CALL


def agents_of(agents: Agents, session: SessionState, sessions: Sessions) -> set[str]:
    """The named agents that the session has been or is about to be, and those that it works for."""
    found = set(session.agent_ids)
    for turn in session.queued + session.delayed:
        if turn.config is not None and (turn.config.agent_id or not turn.merges_config):
            found.add(agents.agent_id(turn.config))
    if parent_id := session.origin.parent_session_id:
        found |= agents_of(agents, sessions(parent_id), sessions)
    return found - {""}


def owners_of_worker_tool(agents: Agents, config: v1.AgentConfig, name: str) -> set[str]:
    """A request that declares an agent's worker tool anew would reach the very same workers."""
    queue = next((tool.queue for tool in config.client_tools if tool.name == name), "")
    owners = {
        agent_id
        for agent_id, agent in (agents.named.items() if queue else ())
        for reached in agents.with_subagents(agent.config)
        if any((tool.queue, tool.name) == (queue, name) for tool in reached.client_tools)
    }
    return set() if config.agent_id in owners else owners


def check_message(change: Change, session: SessionState, requested: v1.AgentConfig | None) -> None:
    """Refuses a turn that the guards of its session, or of the agent that it names, cannot hold."""
    agents, folded = change.agents, change.tree.sessions.get(session.id)
    config = agents.resolve(session.last_requested if requested is None else requested)
    before = agents_of(agents, session, change.session)
    if folded and (folded.ledger.turns or folded.history.messages):
        check_takeover(agents, before, config)
    if config.backend:
        check_cli(agents, before | {config.agent_id}, "config.backend")


def check_takeover(agents: Agents, before: Collection[str], config: v1.AgentConfig) -> None:
    """An agent must not be sent a conversation that its input guards have not seen."""
    passed = agents.guards_of(before, INPUT)
    if unseen := [
        name for name in agents.guards_of({config.agent_id}, INPUT) if name not in passed
    ]:
        text = (
            f"this conversation has not passed the agent's guard {quoted(unseen[0])}; start a new "
            "session, to which CreateSession can bring the messages"
        )
        raise Refusal(v1.ERROR_REASON_HISTORY_NOT_GUARDED, text, field="config.agent_id")


def check_cli(agents: Agents, agent_ids: Collection[str], field: str) -> None:
    """A CLI shows its text in events of its own, and runs some tools without asking."""
    if names := agents.guards_of(agent_ids, OUTPUT) or agents.guards_of(agent_ids, TOOL_CALL):
        text = (
            f"an agent CLI can be held only to input guards, and the guard {quoted(names[0])} "
            "binds it; the operator can give that guard a list of `agents`"
        )
        raise Refusal(v1.ERROR_REASON_BACKEND_UNSUPPORTED, text, field=field)


def record(
    change: Change, session: SessionState, turn_id: str, verdicts: Iterable[v1.GuardVerdict]
) -> None:
    for verdict in verdicts:
        change.emit(session, turn_id, v1.Event(guard_verdict=verdict))
