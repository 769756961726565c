"""What a model call comes back with."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from turnkeep import v1
from turnkeep_server.stored.v1.record_pb2 import Sent


@dataclass(slots=True)
class RequestedCall:
    name: str
    arguments: str  # As the model wrote them, so maybe cut short or not JSON. Never empty.
    provider_id: str = ""
    problem: str = ""  # Set by the turn runner: why this call must not run.
    # Set by guards: why one blocked it, or why one wants it approved.
    block: str = ""
    approval_reason: str = ""


@dataclass(slots=True)
class Reply:
    model: str  # `provider:name`
    text: str = ""
    reasoning: str = ""
    calls: list[RequestedCall] = field(default_factory=list)
    stop_reason: v1.StopReason.ValueType = v1.STOP_REASON_END_TURN
    usage: v1.Usage = field(default_factory=v1.Usage)
    # What `usage` is the sum of, from a hosted model. A reply that was paused has several.
    bills: list["Bill"] = field(default_factory=list)
    citations: list[v1.Citation] = field(default_factory=list)
    stop_detail: str = ""  # The provider's explanation of a refusal.
    # The provider refused the input itself, and would refuse every prompt that still held it.
    refuses_input: bool = False
    # What must go back to this model unchanged, such as signed reasoning, in the adapter's own
    # encoding. It is stored, so that encoding stays readable for ever. Empty if there is none.
    native: bytes = b""
    # For rebuilding its request. The model sets the first, and the turn runner the second.
    sent: Sent | None = None
    offer: bytes = b""
    # Set by the turn runner for a final answer under an output schema: one or the other.
    output_json: str = ""
    output_problem: str = ""
    # Set by guards. With `block`, nothing that the model wrote is left, and the turn fails.
    verdicts: Sequence[v1.GuardVerdict] = ()
    block: v1.AgentError | None = None


@dataclass(frozen=True, slots=True)
class Bill:
    """What one request used. Each is priced alone, as its prompt's size picks the rates."""

    usage: v1.Usage
    # The part of `usage.cache_write_tokens` that is kept for an hour, which costs more.
    long_cache_write_tokens: int = 0


@dataclass(frozen=True, slots=True)
class ProviderWait:
    """Comes back in place of a reply, when the provider's failure is one that waiting may cure."""

    seconds: float  # Until the call should be tried again.
    at_least: float = 0  # What the provider itself asked for.
    attempts: int = 0  # That have failed so far.
