"""How far an agent CLI has got in a turn: what another process must know to go on with it."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace

from turnkeep import v1
from turnkeep_server.stored.v1.record_pb2 import CliCall, Record

TOOL_CHANNELS = (v1.BACKEND_CHANNEL_TOOL, v1.BACKEND_CHANNEL_TOOL_RESULT)


@dataclass(frozen=True, slots=True)
class CliProgress:
    has_started: bool = False
    has_acted: bool = False  # A tool of its own has run, or may have.
    unanswered: Mapping[str, CliCall] = field(default_factory=dict)  # Though perhaps decided.
    # Allowed calls whose results may not be in its transcript, as its model has not gone on yet.
    allowed: tuple[CliCall, ...] = ()
    running: int = 0  # How many of those have no result.
    open_tools: frozenset[str] = frozenset()

    def after(self, record: Record) -> "CliProgress":
        event, control = record.event, record.control
        reported = event.backend_event
        if control.cli_starts:
            return replace(self, has_started=True, running=0, open_tools=frozenset())
        if control.HasField("cli_asked"):
            asked = control.cli_asked
            return replace(self, unanswered={**self.unanswered, asked.id: asked})
        if control.HasField("cli_answered"):
            return self._answered(control.cli_answered)
        if reported.channel == v1.BACKEND_CHANNEL_TOOL:
            allowed = self.allowed if self.open_tools or self.running else ()
            return replace(self, allowed=allowed, open_tools=self.open_tools | {reported.item_id})
        if reported.channel == v1.BACKEND_CHANNEL_TOOL_RESULT:
            running, still_open = max(self.running - 1, 0), self.open_tools - {reported.item_id}
            return replace(self, has_acted=True, running=running, open_tools=still_open)
        if event.HasField("assistant_message") and not (self.open_tools or self.running):
            return replace(self, allowed=())
        return self

    def _answered(self, call: CliCall) -> "CliProgress":
        rest = replace(self, unanswered={k: v for k, v in self.unanswered.items() if k != call.id})
        if not call.allowed:
            return rest
        return replace(
            rest, has_acted=True, allowed=(*self.allowed, call), running=self.running + 1
        )
