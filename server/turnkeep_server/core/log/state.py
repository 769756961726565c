"""What the core must know about a session to decide anything. It is small, and cheap to copy."""

import hashlib
from collections.abc import Callable, Collection, Iterator, Mapping
from dataclasses import dataclass, field
from enum import Enum, auto
from typing import NamedTuple, Self, TypeAlias

from turnkeep import v1
from turnkeep_server.core.log.cli_progress import CliProgress
from turnkeep_server.core.log.tool_names import WRITE_IN_FOLDER
from turnkeep_server.stored.v1.record_pb2 import (
    Chain,
    Ending,
    Origin,
    OutputCheck,
    Reservation,
    Snapshot,
    TraceContext,
    Wait,
)

State: TypeAlias = v1.AgentState.ValueType
_NOT_STARTED = CliProgress()


class Tokens(NamedTuple):
    input: int = 0
    output: int = 0
    cached: int = 0
    reasoning: int = 0
    cost: int | None = None
    cache_writes: int = 0
    searches: int = 0

    def plus(self, usage: v1.Usage) -> "Tokens":
        return Tokens(
            self.input + usage.input_tokens,
            self.output + usage.output_tokens,
            self.cached + usage.cached_input_tokens,
            self.reasoning + usage.reasoning_tokens,
            (self.cost or 0) + usage.cost_micros if usage.HasField("cost_micros") else self.cost,
            self.cache_writes + usage.cache_write_tokens,
            self.searches + usage.web_searches,
        )

    def show_in(self, usage: v1.Usage) -> None:
        usage.input_tokens, usage.output_tokens = self.input, self.output
        usage.cached_input_tokens, usage.reasoning_tokens = self.cached, self.reasoning
        usage.cache_write_tokens, usage.web_searches = self.cache_writes, self.searches
        if self.cost is not None:
            usage.cost_micros = self.cost

    def as_usage(self) -> v1.Usage:
        self.show_in(usage := v1.Usage())
        return usage


NO_TOKENS = Tokens()


class Phase(Enum):
    ASKED = auto()  # The model asked for it, and nothing more has happened.
    AWAITING_APPROVAL = auto()
    ALLOWED = auto()
    WITH_CALLER = auto()
    QUEUED = auto()  # For a worker.
    WITH_WORKER = auto()
    RUNNING = auto()  # On the server that holds the lease.
    DELEGATED = auto()  # To a subagent.


# A call in one of these may have had its effect.
UNDER_WAY = (Phase.WITH_CALLER, Phase.WITH_WORKER, Phase.RUNNING, Phase.DELEGATED)
_UNSENT = (Phase.ASKED, Phase.ALLOWED)


@dataclass(frozen=True, slots=True)
class OpenCall:
    """A tool call that has no result yet."""

    call: v1.ToolCall
    phase: Phase = Phase.ASKED
    deadline: int | None = None
    since: int = 0  # When it entered this phase.
    starts: int = 0
    worker_id: str = ""
    ask_time: int = 0

    @property
    def is_unsent(self) -> bool:
        """Whether it is the server's move: to ask for its approval, or to hand it out."""
        return self.phase in _UNSENT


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
    chain: Chain | None = None
    trace: TraceContext | None = None  # The parent of its span.
    admit_time: int = 0
    is_low_priority: bool = False
    delay: v1.DelayedTurn | None = None  # Until it joins the queue.
    merges_config: bool = False
    instructions: str = ""
    # It is no turn that runs, but what one leaves behind to hold a reply's background calls.
    is_background: bool = False

    start_time: int = 0
    start_sequence: int = 0
    ran_with: v1.AgentConfig | None = None  # The session's config when it started.
    agent_version: str = ""
    iteration: int = 0
    in_iteration: bool = False
    message_id: str = ""  # Of the model call that is in flight or parked.
    wait: Wait | None = None  # None unless that call has been parked at some time.
    calls: Mapping[str, OpenCall] = field(default_factory=dict)
    # In a root: the calls of its subagents that its caller has been shown.
    mirrored: Mapping[str, OpenCall] = field(default_factory=dict)
    last_reply: v1.AssistantMessage | None = None
    output: OutputCheck | None = None
    invalid_outputs: int = 0
    unheard_steers: int = 0
    pause_requested: bool = False
    step_granted: bool = False
    ending: Ending | None = None
    tokens: Tokens = NO_TOKENS
    subagent_calls: int = 0
    subagents_model_calls: int = 0  # By those that have ended.
    reservation: Reservation | None = None  # None if no spend limit has applied to it.
    worked: int = 0  # Time spent running, up to the session's `state_time`.
    tool_crashes: int = 0
    changes: v1.Changes | None = None
    recorded_calls_used: frozenset[int] = frozenset()  # In a replay.

    # An agent CLI does it, in one iteration whose "model call" is in flight until it ends.
    is_consult: bool = False
    batch: int = 0
    cli: CliProgress = _NOT_STARTED
    decisions: Mapping[str, v1.ApprovalDecided] = field(default_factory=dict)

    @property
    def agent(self) -> v1.AgentConfig:
        """Of a turn that has started. The session's config may have moved on since."""
        assert self.ran_with is not None
        return self.ran_with

    @property
    def is_parked(self) -> bool:
        return self.wait is not None and bool(self.wait.until)

    def calls_in(self, phase: Phase) -> list[v1.ToolCall]:
        return [open_call.call for open_call in self.calls.values() if open_call.phase is phase]

    def pending(self, phase: Phase) -> list[v1.ToolCall]:
        """Its own calls in that phase, and its subagents'."""
        mirrored = [each.call for each in self.mirrored.values() if each.phase is phase]
        return self.calls_in(phase) + mirrored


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
    agent_ids: frozenset[str] = frozenset()  # Every named agent that it, or its source, has been.

    state: State = v1.AGENT_STATE_IDLE  # As last announced.
    state_time: int = 0
    wait_reason: str = ""
    stopped: bool = False
    active: Turn | None = None
    queued: tuple[Turn, ...] = ()
    delayed: tuple[Turn, ...] = ()  # Soonest first.
    background: tuple[Turn, ...] = ()
    # Since the last message from a caller or a schedule.
    follow_ups_in_a_row: int = 0
    background_calls_in_a_row: int = 0
    background_crashes: int = 0
    # Its end user sent the last message from outside, so what follows counts toward their limits.
    is_led_by_user: bool = False
    last_admitted_id: str = ""
    trace: TraceContext | None = None  # Of the active turn, or else that of `last_result`.
    last_result: v1.AgentResult | None = None  # Of the turn that ended last with none active.
    tokens: Tokens = NO_TOKENS
    sticky_workers: Mapping[str, str] = field(default_factory=dict)  # By queue.
    has_run: bool = False
    offer_blob_id: str = ""  # The last that it has stored.
    backend_session_id: str = ""
    snapshot: Snapshot = field(
        default_factory=Snapshot
    )  # The last. Its id is empty if it has none.
    changes: v1.Changes | None = None  # In its own clone, as last stored.
    layer_ids: tuple[str, ...] = ()  # Of that snapshot, and of those that it follows.
    has_unstored_work: bool = False  # Its CLI has used a tool since that snapshot.

    @staticmethod
    def new(session_id: str) -> "SessionState":
        """Shares its empty messages with every other, since none is ever changed in place."""
        state = BLANK_SESSION.copy()
        state.id = session_id
        return state

    def copy(self) -> Self:
        twin = super().copy()
        if self.active is not None:
            twin.active = self.active.copy()
        if self.background:
            twin.background = tuple(turn.copy() for turn in self.background)
        return twin

    @property
    def is_replay(self) -> bool:
        return self.origin.HasField("replay")

    @property
    def open_turns(self) -> tuple[Turn, ...]:
        return (self.active, *self.queued) if self.active else self.queued

    @property
    def last_requested(self) -> v1.AgentConfig:
        """The config, as requested, that a turn which is admitted now would otherwise get."""
        waiting = (turn.config for turn in reversed(self.queued) if turn.config is not None)
        return next(waiting, self.requested_config)

    def open_turn(self, turn_id: str) -> Turn | None:
        return next((turn for turn in self.open_turns + self.delayed if turn.id == turn_id), None)

    def holder_of(self, call_id: str) -> Turn | None:
        """The turn in which that call is open."""
        turns = (self.active, *self.background) if self.active else self.background
        return next((turn for turn in turns if call_id in turn.calls), None)


BLANK_SESSION = SessionState("")

# Finds a session of a tree by its id: as stored, or as a change has left it.
Sessions: TypeAlias = Callable[[str], SessionState]


def subagent_ids(turn: Turn) -> Collection[str]:
    """Of the sessions that the turn's open calls wait on."""
    if not turn.calls:
        return ()
    return {call.child_session_id: None for call in turn.calls_in(Phase.DELEGATED)}


def subagents_of(turn: Turn, sessions: Sessions) -> Iterator[SessionState]:
    return map(sessions, subagent_ids(turn))


def active_turns(session: SessionState, sessions: Sessions) -> Iterator[tuple[SessionState, Turn]]:
    """The session's active turn, and all that it waits on."""
    if (turn := session.active) is not None:
        yield session, turn
        for child in subagents_of(turn, sessions):
            yield from active_turns(child, sessions)


def working_turns(root: SessionState, sessions: Sessions) -> Iterator[tuple[SessionState, Turn]]:
    """All that may have work under way: the active turns, and those of background calls."""
    yield from active_turns(root, sessions)
    yield from ((root, turn) for turn in root.background)


def due_time(delayed: Turn) -> int:
    assert delayed.delay is not None
    return delayed.delay.start_time.ToMicroseconds()


def child_turn_id(call_id: str) -> str:
    """Derived from the call, so that nothing need record which turn answers which call."""
    return "turn_" + hashlib.sha256(call_id.encode()).hexdigest()[:29]


def is_changing_files(
    session: SessionState, sessions: Sessions, writers: Collection[str] = WRITE_IN_FOLDER
) -> bool:
    """Whether an agent CLI, or one of these tools, is at work for this session's turn."""
    return any(
        (turn.is_consult and turn.message_id and not turn.is_parked)
        or any(call.name in writers for call in turn.calls_in(Phase.RUNNING))
        for _, turn in active_turns(session, sessions)
    )
