"""What an end user may choose of a config, and what counts toward that user's limits."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass, replace

from turnkeep import v1
from turnkeep_server.base.errors import Refusal, invalid, quoted, session_not_found
from turnkeep_server.base.limits import DAY, KIB, SECOND
from turnkeep_server.core.log import lifecycle
from turnkeep_server.core.log.state import SessionState
from turnkeep_server.core.log.tree import Folded
from turnkeep_server.core.rules.admission import Incoming
from turnkeep_server.core.rules.change import Change
from turnkeep_server.core.rules.commands import control
from turnkeep_server.core.rules.configs import merging
from turnkeep_server.core.rules.configs.agents import Agents

TALLIES = "user "  # Starts the name of every tally of an end user.
_AT_WORK = lifecycle.GROUPS["Working"]
_BYTES_OF_ROWS = KIB  # For what a commit stores beside its records, such as a request id.
_CHARACTERS_PER_TOKEN = 4
_TOKENS_FOR_BLOBS = 20_000  # For a prompt's files and long texts, whose sizes the log lacks.


@dataclass(frozen=True, slots=True)
class EndUser:
    """Whom a token of the scope `chat` stands for, and what it was made to allow."""

    id: str
    agent_ids: Sequence[str] = ()
    context_json: str = ""
    may_declare_tools: bool = False

    def agents(self, known: Agents) -> list[str]:
        """An empty id is the default agent of a server that has not named one."""
        return [known.agent_id(v1.AgentConfig(agent_id=each)) for each in self.agent_ids or [""]]

    def first_config(self) -> v1.AgentConfig:
        """What a new session of theirs has, unless they name another agent."""
        return v1.AgentConfig(agent_id=next(iter(self.agent_ids), None))

    def may_use(self, config: v1.AgentConfig, known: Agents) -> bool:
        agent_id = known.agent_id(config)
        return agent_id in self.agents(known) and bool(agent_id or not config.backend)


def as_sent_by(
    user: EndUser, agents: Agents, message: Incoming, last: v1.AgentConfig | None
) -> Incoming:
    """`last` is the session's config, and None for a session that is yet to be made."""
    part = config_part(user, agents, message.config, last)
    return replace(
        message,
        config=part,
        merge_config=part is not None,
        context_json=user.context_json,
        from_user=True,
    )


def config_part(
    user: EndUser, agents: Agents, given: v1.AgentConfig | None, last: v1.AgentConfig | None
) -> v1.AgentConfig | None:
    """What to merge into the session's config. To replace that would drop the backend's gates."""
    if last is not None and not user.may_use(last, agents):
        raise session_not_found()
    given, before = given or v1.AgentConfig(), last or v1.AgentConfig()
    agent_id = user.agents(agents)[0] if last is None else agents.agent_id(last)
    # Its backend may pin a version. The user may not, since an old one may have been withdrawn.
    if given.agent_id and (agent_id := agents.reference(given)) not in user.agents(agents):
        text = f"this token may not use the agent {quoted(given.agent_id)}"
        raise Refusal(v1.ERROR_REASON_NOT_ALLOWED, text, field="config.agent_id")
    if given.client_tools and not user.may_declare_tools:
        text = "this token may not declare tools; mint one with client_tools"
        raise Refusal(v1.ERROR_REASON_NOT_ALLOWED, text, field="config.client_tools")
    part = v1.AgentConfig(client_tools=given.client_tools)
    for tool in part.client_tools:
        tool.for_user = True
    if agent_id != agents.agent_id(before):
        part.agent_id = agent_id or "default"
    if not part.ByteSize():
        return None
    _check_tool_names(agents, before, merging.merged(before, part))
    return part


def _check_tool_names(agents: Agents, before: v1.AgentConfig, after: v1.AgentConfig) -> None:
    """In the place of one of the agent's, a user's tool would see its calls and forge results."""
    agents_own = agents.resolve(v1.AgentConfig(agent_id=after.agent_id)).client_tools
    taken = {tool.name for tool in (*agents_own, *before.client_tools) if not tool.for_user}
    for tool in after.client_tools:
        if tool.for_user and tool.name in taken:
            raise invalid("config.client_tools", f"two tools are named {quoted(tool.name)}")


@dataclass(frozen=True, slots=True)
class Room:
    """What a user's limits leave for one command, as the store stood just before it."""

    user_id: str
    turns: int  # For this session, besides the user's other sessions that are at work.
    has_sessions: bool
    has_bytes: bool

    def take(self, change: Change, has_receipt: bool) -> None:
        """Refuses the user's change unless it fits, and counts what it stores."""
        if not self._has_turns(change):
            text = "you have as many turns under way as you may; wait for one, or interrupt it"
            raise Refusal(v1.ERROR_REASON_USER_TURN_LIMIT, text, retry_after=1.0)
        if change.is_first and not self.has_sessions:
            text = "you have as many sessions as you may; release one"
            raise Refusal(v1.ERROR_REASON_USER_STORAGE_LIMIT, text)
        edits = change.edits.values()
        size = sum(len(data) for edit in edits for data in (*edit.encoded, *edit.blobs.values()))
        if size or has_receipt:
            if not self.has_bytes and (change.admits or not control.winds_down(change)):
                raise spent_for_today(v1.ERROR_REASON_USER_STORAGE_LIMIT, change.now)
            change.tallies[byte_tally(self.user_id, change.now)] += size + _BYTES_OF_ROWS

    def _has_turns(self, change: Change) -> bool:
        """A session that waits is not counted, so it needs room again to go on."""
        was, now = SessionState("") if change.is_first else change.tree.root, change.root
        own = {turn.id for turn in now.open_turns if turn.ending is None}
        if change.admits and own - {turn.id for turn in was.open_turns}:
            return len(own) <= self.turns
        return self.turns > 0 or was.state in _AT_WORK or now.state not in _AT_WORK


def spent_for_today(reason: v1.ErrorReason.ValueType, now: int) -> Refusal:
    text = "you have reached your limit for today; it starts anew at midnight UTC"
    return Refusal(reason, text, retry_after=(DAY - now % DAY) / SECOND)


def tallies_of_day(now: int) -> str:
    return f"{TALLIES}{now // DAY:07d}"


def token_tally(user_id: str, now: int) -> str:
    """It holds only a digest of the id, since it outlives the user's erasure by up to two days."""
    return f"{tallies_of_day(now)} {hashlib.sha256(user_id.encode()).hexdigest()[:32]}"


def byte_tally(user_id: str, now: int) -> str:
    return f"{token_tally(user_id, now)} bytes"


def tokens_used(change: Change) -> int:
    """A model call that is cut off reports nothing, and interrupting must not make it free."""
    total = 0
    for session_id, edit in change.edits.items():
        events = [record.event for record in edit.records]
        usages = [record.control.usage for record in edit.records]
        usages += [use for e in events for use in (e.assistant_message.usage, e.compacted.usage)]
        used = sum(each.input_tokens + each.output_tokens for each in usages)
        if not used and (before := change.tree.sessions.get(session_id)):
            used = _estimate(before, events)
        total += used
    return total


def _estimate(before: Folded, events: Sequence[v1.Event]) -> int:
    """For the call that was in flight, if these events answer it or cut it off."""
    turn = before.state.active
    if turn is None or not turn.message_id or turn.is_consult or turn.is_parked:
        return 0
    own = [event for event in events if event.turn_id == turn.id]
    replies = [event.assistant_message for event in own if event.HasField("assistant_message")]
    endings = (event.turn_finished.result.stop_reason for event in own)
    if not replies and v1.STOP_REASON_INTERRUPTED not in endings:
        return 0
    characters = before.history.characters + turn.agent.ByteSize()
    characters += sum(len(reply.text) + len(reply.reasoning) for reply in replies)
    return characters // _CHARACTERS_PER_TOKEN + _TOKENS_FOR_BLOBS * before.history.has_blobs
