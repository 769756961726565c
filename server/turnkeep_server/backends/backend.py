"""What a session needs from an agent CLI."""

import enum
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal, Protocol

from turnkeep import v1
from turnkeep_server.base.redaction import without_paths_and_hosts
from turnkeep_server.config.sandbox import GrantsConfig
from turnkeep_server.core.log.conversation.messages import Media

Channel = Literal["text", "reasoning", "tool", "tool_result", "log", "result", "error"]
StopReason = Literal["end", "length", "refusal"]


class Failure(enum.Enum):
    DISABLED = enum.auto()
    NOT_INSTALLED = enum.auto()
    TOO_OLD = enum.auto()
    NO_SANDBOX = enum.auto()  # Nothing can confine it, or its sandbox lacks what it needs.
    UNSUPPORTED = enum.auto()  # The question asks for what this CLI cannot do.
    AUTHENTICATION = enum.auto()
    SESSION_LOST = enum.auto()  # The CLI's transcript, or the clone, is not on this machine.
    CRASHED = enum.auto()  # It exited, or broke its protocol, before it had answered.
    FAILED = enum.auto()  # It reported an error of its own.
    WORKSPACE = enum.auto()  # Cloning, or making the patch, failed.


class BackendError(Exception):
    """The message is shown to callers: it says what to do, and holds no secret, path or host.

    `said` is a program's own account. Callers get it without its paths and hosts, and `detail` has
    it whole, for the operator, if it had any.
    """

    def __init__(self, kind: Failure, message: str, *, said: str = "", detail: str = "") -> None:
        shown = without_paths_and_hosts(said)
        super().__init__(": ".join(filter(None, [message, shown])))
        self.kind = kind
        self.problem = message
        self.said = said
        self.detail = detail or ("" if shown == said else said)


@dataclass(frozen=True, slots=True)
class Supports:
    images: bool = True
    model: bool = True
    system_prompt: bool = True
    reasoning_effort: bool = True
    edited_approvals: bool = False  # Without it, an approval with changed arguments is a denial.
    usage: bool = True


@dataclass(frozen=True, slots=True)
class Detection:
    available: bool
    version: str = ""
    detail: str = ""  # Why it is unusable, and the cure.
    failure: Failure | None = None
    output: str = ""  # For the operator: what the CLI printed, if that names a path or a host.
    exposes: str = ""  # Which of the operator's credentials are in its sandbox.

    @property
    def whole_detail(self) -> str:
        return f"{self.detail} ({self.output})" if self.output else self.detail


@dataclass(frozen=True, slots=True)
class Question:
    text: str
    cwd: Path
    state: Path  # A folder that is this session's alone, and the same in each of its turns.
    attachments: Sequence[Media] = ()  # With their data loaded.
    notice: str = ""  # Goes before the question: what happened while the CLI was not running.
    model: str = ""
    system_prompt: str = ""  # Appended to the CLI's own.
    reasoning_effort: str = ""
    resume: str = ""  # What `Receiver.session` was last told.
    environ: Mapping[str, str] = field(default_factory=dict)  # Such as TRACEPARENT.
    grants: GrantsConfig | None = None  # The workspace's.


@dataclass(frozen=True, slots=True)
class Answer:
    text: str  # The last assistant message.
    session_id: str
    stop_reason: StopReason = "end"


@dataclass(frozen=True, slots=True)
class BackendEvent:
    channel: Channel
    item_id: str = ""  # Joins a tool's start and end.
    text: str = ""
    raw_json: str = ""  # Empty for stderr, and for output that is not JSON.


@dataclass(frozen=True, slots=True)
class Decision:
    allow: bool
    reason: str = ""
    arguments_json: str = ""  # An edit; empty keeps the CLI's own.


class Receiver(Protocol):
    """Takes a consult as it happens. While a call is awaited, the CLI's output is not read.

    Only approvals overlap with other calls. No text holds a lone surrogate or the value of a
    secret that was passed on. An exception ends the CLI, and comes out of `consult` as it is.
    """

    async def text(self, delta: str) -> None: ...

    async def reasoning(self, delta: str) -> None: ...

    async def message_end(self) -> None:
        """The deltas since the last end, never none, are one whole assistant message.

        A consult that fails or is cancelled leaves its last message without an end.
        """

    async def event(self, event: BackendEvent) -> None: ...

    async def session(self, session_id: str) -> None:
        """The id to resume with from now on, however this turn ends."""

    async def usage(self, usage: v1.Usage) -> None:
        """Tokens, or a cost that the CLI reports, to add to this turn's."""

    async def approve(self, name: str, arguments_json: str, action: v1.Action | None) -> Decision:
        """Several may be open at once. One is cancelled if the CLI withdraws it, or ends."""

    async def auto_approve(
        self, name: str, arguments_json: str, action: v1.Action | None
    ) -> Decision:
        """The same, for a call that the operator allows unasked."""


class Backend(Protocol):
    @property
    def supports(self) -> Supports: ...

    @property
    def reports_cost(self) -> bool:
        """Whether each turn's usage is sure to come with a cost. An ACP agent's may, or may not."""

    @property
    def resumes(self) -> bool:
        """Whether it can go on with a session that another process began."""

    async def detect(self) -> Detection:
        """Never raises, and spends no tokens."""

    async def consult(self, question: Question, receiver: Receiver) -> Answer:
        """Puts one question, or raises `BackendError`.

        Cancelling interrupts the CLI; the receiver may be called for the few seconds that takes.
        However this ends, no process is left.
        """
