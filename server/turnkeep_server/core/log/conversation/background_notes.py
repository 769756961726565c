"""What a model is told of its background calls: first that one is pending, and later its result."""

from turnkeep import v1
from turnkeep_server.core.log.conversation.messages import Message

_PENDING = (
    "Pending: this call ({id}) goes on in the background, and may first need a person's approval. "
    "It has no result yet. Carry on, and do not repeat it; you will be told how it ends."
)


def pending_result(call: v1.ToolCall) -> v1.ToolResult:
    return v1.ToolResult(tool_call_id=call.id, content=_PENDING.format(id=call.id))


class BackgroundNotes:
    def __init__(self) -> None:
        self._pending: set[str] = set()
        self._results: dict[str, tuple[str, Message]] = {}  # A heading and a body, by call.
        self._kept: dict[str, str] = {}  # The call whose result each queued turn is for.

    def pending(self, call: v1.ToolCall) -> v1.ToolResult:
        """Gives what stands for the call's result meanwhile."""
        self._pending.add(call.id)
        return pending_result(call)

    def is_pending(self, result: v1.ToolResult) -> bool:
        return result.tool_call_id in self._pending

    def settled(self, result: v1.ToolResult, body: Message) -> None:
        self._pending.remove(result.tool_call_id)
        heading = (
            f"Your background call to {result.name} ({result.tool_call_id}) has "
            f"{'failed' if result.is_error else 'returned'}. This is the tool's output"
        )
        self._results[result.tool_call_id] = heading, body

    def keep_for(self, turn_id: str, call_id: str) -> None:
        self._kept[turn_id] = call_id

    def let_go(self, turn_id: str) -> bool:
        """The turn starts, or never will. Returns whether a result was kept for it."""
        return self._kept.pop(turn_id, None) is not None

    def due(self) -> list[tuple[str, Message]]:
        """Takes the results that no turn waits for, so that none is lost with its turn."""
        kept = set(self._kept.values())
        return [self._results.pop(each) for each in list(self._results) if each not in kept]
