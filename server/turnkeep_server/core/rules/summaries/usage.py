"""What a change adds to the usage ledger.

Each call is counted in the session that made it, so a subagent's counts once. A fork's copy of its
source's log is stored without passing through here, and so counts nothing.
"""

from collections.abc import Mapping
from dataclasses import dataclass

from turnkeep import v1
from turnkeep_server.core.log.state import NO_TOKENS, Tokens
from turnkeep_server.core.rules.change import Change, Edit

_COUNTED = frozenset({"assistant_message", "compacted", "state_changed", "turn_finished"})


@dataclass(slots=True)
class UsageEntry:
    """What one session used of one model, in one commit."""

    time: int
    user_id: str
    labels: Mapping[str, str]
    agent_id: str
    model: str
    tokens: Tokens = NO_TOKENS
    turns: int = 0
    calls: int = 0
    unpriced_calls: int = 0

    def add_tokens(self, usage: v1.Usage) -> None:
        self.tokens = self.tokens.plus(usage)

    def add_call(self, usage: v1.Usage) -> None:
        self.add_tokens(usage)
        self.count_call(usage)

    def count_call(self, usage: v1.Usage) -> None:
        self.calls += 1
        self.unpriced_calls += not usage.HasField("cost_micros")


def entries_for(change: Change, edit: Edit) -> list[UsageEntry]:
    if _COUNTED.isdisjoint(edit.kinds):
        return []
    entries: dict[tuple[str, str], UsageEntry] = {}
    origin, before = edit.state.origin, change.tree.sessions.get(edit.state.id)
    # One commit may end a turn, and start the next under another config.
    config, replied = (before.state if before else edit.state).config, ""

    def entry(model: str = "") -> UsageEntry:
        key = config.agent_id, model or ":".join(filter(None, (config.backend, config.model)))
        if key not in entries:
            entries[key] = UsageEntry(change.now, origin.user_id, origin.labels, *key)
        return entries[key]

    for kind, record in zip(edit.kinds, edit.records, strict=True):
        event = record.event
        match kind:
            case "config_changed":
                config, replied = event.config_changed.config, ""
            case "assistant_message" if not config.backend:
                replied = event.assistant_message.model
                entry(replied).add_call(event.assistant_message.usage)
            case "compacted" if event.compacted.usage.ByteSize():
                entry().add_call(event.compacted.usage)
            case "state_changed" if record.control.HasField("usage"):
                entry().add_tokens(record.control.usage)
            case "turn_finished":
                result = event.turn_finished.result
                # A CLI may report its cost apart from its tokens, so its whole turn is one call.
                if config.backend and _has_run(result):
                    entry().count_call(result.usage)
                if not (origin.parent_session_id or edit.state.is_replay):
                    entry(replied).turns += 1
    return list(entries.values())


def _has_run(result: v1.AgentResult) -> bool:
    return bool(result.usage.ByteSize()) or result.state == v1.AGENT_STATE_COMPLETED
