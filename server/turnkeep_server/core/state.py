"""What the core must know about a session to decide anything. It is small, and cheap to copy."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from enum import Enum, auto
from typing import NamedTuple, Self, TypeAlias

from turnkeep import v1
from turnkeep_server.stored.v1.record_pb2 import Ending, Origin

State: TypeAlias = v1.AgentState.ValueType


class Tokens(NamedTuple):
    input: int = 0
    output: int = 0
    cached: int = 0
    reasoning: int = 0

    def plus(self, usage: v1.Usage) -> "Tokens":
        return Tokens(
            self.input + usage.input_tokens,
            self.output + usage.output_tokens,
            self.cached + usage.cached_input_tokens,
            self.reasoning + usage.reasoning_tokens,
        )

    def as_usage(self) -> v1.Usage:
        return v1.Usage(
            input_tokens=self.input,
            output_tokens=self.output,
            cached_input_tokens=self.cached,
            reasoning_tokens=self.reasoning,
        )


class Phase(Enum):
    ASKED = auto()  # The model asked for it, and nothing more has happened.
    AWAITING_APPROVAL = auto()
    ALLOWED = auto()
    WITH_CALLER = auto()


@dataclass(frozen=True, slots=True)
class OpenCall:
    """A tool call that has no result yet."""

    call: v1.ToolCall
    phase: Phase = Phase.ASKED
    deadline: int | None = None


class Copyable:
    def copy(self) -> Self:
        twin = object.__new__(type(self))
        twin.__dict__ = self.__dict__.copy()
        return twin


@dataclass
class Turn(Copyable):
    """A turn that has not ended. Its fields are replaced, never changed in place."""

    id: str
    config: v1.AgentConfig | None  # As requested; None keeps the session's.
    context_json: str
    attempt: v1.Attempt | None
    last_sequence: int

    iteration: int = 0
    in_iteration: bool = False
    message_id: str = ""  # Of the model call in flight.
    calls: Mapping[str, OpenCall] = field(default_factory=dict)
    last_reply: v1.AssistantMessage | None = None
    unheard_steers: int = 0
    pause_requested: bool = False
    step_granted: bool = False
    ending: Ending | None = None
    tokens: Tokens = field(default_factory=Tokens)

    def calls_in(self, phase: Phase) -> list[v1.ToolCall]:
        return [open_call.call for open_call in self.calls.values() if open_call.phase is phase]


@dataclass
class SessionState(Copyable):
    id: str
    origin: Origin = field(default_factory=Origin)
    sequence: int = 0
    create_time: int = 0
    update_time: int = 0

    requested_config: v1.AgentConfig = field(default_factory=v1.AgentConfig)
    config: v1.AgentConfig = field(default_factory=v1.AgentConfig)
    config_sequence: int = 0

    state: State = v1.AGENT_STATE_IDLE  # As last announced.
    state_time: int = 0
    stopped: bool = False
    active: Turn | None = None
    queued: tuple[Turn, ...] = ()
    last_admitted_id: str = ""
    last_result: v1.AgentResult | None = None  # Of the turn that ended last with none active.
    tokens: Tokens = field(default_factory=Tokens)

    def copy(self) -> Self:
        twin = super().copy()
        if self.active is not None:
            twin.active = self.active.copy()
        return twin

    @property
    def open_turns(self) -> tuple[Turn, ...]:
        return (self.active, *self.queued) if self.active else self.queued

    def open_turn(self, turn_id: str) -> Turn | None:
        return next((turn for turn in self.open_turns if turn.id == turn_id), None)
