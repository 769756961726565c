"""What the turn runner needs from a model."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple, Protocol

from turnkeep import v1
from turnkeep.context import ToolContext
from turnkeep_server.core.log.conversation.messages import Message
from turnkeep_server.core.log.conversation.replies import ProviderWait, Reply


@dataclass(frozen=True, slots=True)
class ToolDefinition:
    name: str  # Any printable text. Adapters map it to what their provider accepts, and back.
    description: str
    schema_json: str  # A JSON Schema for an object; never empty.


class Addresses(Protocol):
    """Remembers where HTTP responses have come from. An address that never gave one is a typo."""

    def answered(self, address: str) -> None: ...

    async def has_answered(self, address: str) -> bool: ...


class Patience(NamedTuple):
    """How a call has fared so far. It outlives the waits in which the call has no task."""

    addresses: Addresses | None = None  # Without it, no address is known.
    waited: float = 0  # Seconds since it was first postponed.
    attempts: int = 0


class Prompt(NamedTuple):
    """One model call.

    `messages` is never empty and holds no empty user or assistant message. Each assistant message
    with calls is followed by one tool message for each, in call order. Messages of one role may
    follow one another, and a user message may follow a tool message.
    """

    messages: Sequence[Message]
    system: str = ""
    tools: Sequence[ToolDefinition] = ()
    tool_choice: str = "auto"  # Or `none`, `required`, or a tool's name.
    temperature: float | None = None
    max_output_tokens: int | None = None
    reasoning_effort: str = ""
    output_schema_json: str = ""
    options_json: str = ""  # A JSON object to merge into the request, or empty.
    web_search: bool = False  # Offer the provider's own search.
    cache_key: str = ""  # The same for every call of one session.
    owner: str = ""
    is_low_priority: bool = False
    patience: Patience = Patience()
    context: ToolContext | None = None  # For a provider that takes each user's own key.


@dataclass(frozen=True, slots=True)
class Rebuilt:
    """The body that a prompt would be sent as, without credentials."""

    body_json: str
    has_checksum: bool  # That of the body which was sent.


class Draft(Protocol):
    """Takes a reply as it is written. The pieces are never empty and hold no lone surrogate."""

    def add_text(self, text: str) -> None: ...

    def add_reasoning(self, text: str) -> None: ...

    def add_arguments(self, index: int, name: str, text: str) -> None:
        """More of the arguments of the reply's call at `index`. This piece alone may be empty."""

    async def restart(self, reason: str) -> None:
        """Awaited just before the call is made again: what was added so far is void."""

    async def waiting(self, reason: str) -> None:
        """Says why the call is held up, as `Session.wait_reason`; empty once it no longer is."""


class ModelError(Exception):
    """A model call failed. The message is shown to callers, and `detail` only to the operator."""

    def __init__(
        self,
        reason: v1.ErrorReason.ValueType,
        message: str,
        *,
        retryable: bool = False,
        retry_after: float | None = None,
        detail: str = "",
    ) -> None:
        super().__init__(message)
        self.reason = reason
        self.retryable = retryable
        self.retry_after = retry_after
        self.detail = detail


class Postponed(ModelError):
    """The provider is down or throttling, and the call should be made again after `wait`."""

    def __init__(self, cause: ModelError, wait: ProviderWait, *, was_sent: bool) -> None:
        super().__init__(cause.reason, str(cause), retryable=True, detail=cause.detail)
        self.wait = wait
        self.was_sent = was_sent  # If not, the cause is what another turn's call met.


class Model(Protocol):
    async def reply(self, prompt: Prompt, draft: Draft) -> Reply:
        """Streams into `draft`, and returns the whole reply or raises `ModelError`.

        The reply's text and reasoning are exactly what `draft` got since its last restart.
        Cancelling closes the provider's connection.
        """
