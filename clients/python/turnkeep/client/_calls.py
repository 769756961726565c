"""Decides which tool calls and approvals of a turn are the client's to answer. No I/O."""

import json
import threading
from collections import OrderedDict
from collections.abc import Awaitable, Callable, Iterable, Mapping
from dataclasses import dataclass
from typing import Any

import grpc

from turnkeep import v1
from turnkeep.client._errors import CallError
from turnkeep.context import ToolError, WorkerContext
from turnkeep.functions import FunctionTool

TOOL_THREADS = 512  # As many as one reply may have calls. They start only when needed.
_REMEMBERED_CALLS = 16_384
# Someone else, or a deadline, got there first. The stream tells what came of it.
_OVERTAKEN = (
    v1.ERROR_REASON_TOOL_CALL_SETTLED,
    v1.ERROR_REASON_TOOL_RESULT_CONFLICT,
    v1.ERROR_REASON_DECISION_CONFLICT,
    v1.ERROR_REASON_SESSION_STOPPED,
)


@dataclass(frozen=True)
class Decision:
    """An answer to an approval. The model is told a denial's `reason`.

    With `allow`, `arguments` replace the model's. `actor` is recorded as who decided.
    """

    allow: bool
    reason: str = ""
    arguments: Mapping[str, Any] | None = None
    actor: str = ""


Approver = Callable[[v1.ToolCall], bool | Decision | Awaitable[bool | Decision]]


class Claims:
    """The calls that a client has begun, so that a second reader of a turn runs none again."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._ids: OrderedDict[str, None] = OrderedDict()

    def take(self, call_id: str) -> bool:
        with self._lock:
            if call_id in self._ids:
                return False
            self._ids[call_id] = None
            if len(self._ids) > _REMEMBERED_CALLS:
                self._ids.popitem(last=False)
            return True


class Duties:
    """Events only prompt a look at `Status`, since a replayed request may be long settled."""

    def __init__(
        self,
        tools: Mapping[str, FunctionTool],
        approve: Approver | None,
        claims: Claims,
        request: v1.RunRequest,
        *,
        decline_unknown: bool = False,
    ) -> None:
        self.tools = tools
        self.approve = approve
        self._claims = claims
        self._context_json, self._user_id = request.context_json, request.user_id
        self._decline_unknown = decline_unknown
        self._offered = {tool.name for tool in request.config.client_tools}
        self._asked: set[str] = set()
        self._looked_through = 0

    def context(self, session_id: str, call: v1.ToolCall) -> WorkerContext:
        return WorkerContext(
            call.id,
            call.origin_session_id or session_id,
            "",
            self._context_json,
            user_id=self._user_id,
        )

    def tool(self, name: str) -> FunctionTool:
        if name not in self.tools:
            raise ToolError(f"The tool {name} is not available in this turn. It was not run.")
        return self.tools[name]

    def _answers(self, call: v1.ToolCall) -> bool:
        """With its function or, where nobody else is expected to, with an error."""
        if call.question or call.background:
            return False
        return call.name in self.tools or (self._decline_unknown and call.name not in self._offered)

    def should_look(self, event: v1.Event, *, for_others_too: bool) -> bool:
        """`for_others_too`: also when the turn may have come to wait for someone else."""
        if event.sequence <= self._looked_through:
            return False
        kind = event.WhichOneof("kind")
        if kind == "user_message":  # A stream that starts at an answer has missed what came before.
            return bool(event.user_message.tool_call_id)
        if kind == "tool_requested":
            return for_others_too or self._answers(event.tool_requested.call)
        if kind == "approval_requested":
            return for_others_too or self.approve is not None
        if kind == "state_changed":
            return for_others_too and event.state_changed.state != v1.AGENT_STATE_RUNNING
        return for_others_too and kind == "tool_finished"

    def look(self, session: v1.Session, turn_id: str) -> v1.Session:
        """What the session has pending for this turn: nothing, if it has gone on to another."""
        self._looked_through = session.last_sequence
        return _pending_for(session, turn_id)

    def claim_tool_calls(self, session: v1.Session) -> list[v1.ToolCall]:
        calls = session.pending_tool_calls
        return [call for call in calls if self._answers(call) and self._claims.take(call.id)]

    def claim_approval(self, session: v1.Session) -> v1.ToolCall | None:
        for call in session.pending_approvals if self.approve else ():
            if call.id not in self._asked:
                self._asked.add(call.id)
                return call
        return None

    def waits_for_others(self, turn: v1.Session | v1.AgentResult) -> bool:
        """Whether the turn waits, and only for what this client cannot give."""
        if isinstance(turn, v1.AgentResult) and turn.blocked_by_turn_id:
            return True
        if any(map(self._answers, turn.pending_tool_calls)):
            return False
        if turn.pending_approvals:
            return self.approve is None
        return bool(turn.pending_tool_calls) or turn.state == v1.AGENT_STATE_PAUSED


def _pending_for(session: v1.Session, turn_id: str) -> v1.Session:
    """Background calls are left out: they outlast their turn, and so its reader."""
    if session.turn_id != turn_id:
        return v1.Session()
    return v1.Session(
        state=session.state,
        pending_tool_calls=[call for call in session.pending_tool_calls if not call.background],
        pending_approvals=[call for call in session.pending_approvals if not call.background],
    )


def needs_a_person(session: v1.Session, turn_id: str) -> bool:
    """Whether that turn waits for an approval, an answer or a `Resume`. A result needs nobody."""
    turn = _pending_for(session, turn_id)
    asks = any(call.question for call in turn.pending_tool_calls)
    return asks or bool(turn.pending_approvals) or turn.state == v1.AGENT_STATE_PAUSED


def by_name(functions: Iterable[Callable[..., Any] | FunctionTool]) -> dict[str, FunctionTool]:
    tools: dict[str, FunctionTool] = {}
    for function in functions:
        tool = function if isinstance(function, FunctionTool) else FunctionTool(function)
        if tools.setdefault(tool.name, tool) is not tool:
            raise ValueError(f"two tools are named {tool.name!r}")
    return tools


def submission(
    session_id: str, call: v1.ToolCall, result: v1.ToolResult
) -> v1.SubmitToolResultRequest:
    result.tool_call_id = call.id
    return v1.SubmitToolResultRequest(session_id=session_id, results=[result])


def stand_in(error: CallError) -> v1.ToolResult:
    """What to submit in place of a result that was refused for its content. Otherwise raises."""
    if error.code not in (grpc.StatusCode.INVALID_ARGUMENT, grpc.StatusCode.RESOURCE_EXHAUSTED):
        raise error
    content = f"The tool ran, but its result could not be stored: {error}"
    return v1.ToolResult(content=content, is_error=True)


def confirmation(session_id: str, call: v1.ToolCall, answer: object) -> v1.ConfirmToolCallRequest:
    if isinstance(answer, bool):
        answer = Decision(answer)
    if not isinstance(answer, Decision):  # A truthy "no" must never allow a call.
        raise TypeError(f"approve must return a bool or a Decision, not {type(answer).__name__}")
    return v1.ConfirmToolCallRequest(
        session_id=session_id,
        tool_call_id=call.id,
        allow=answer.allow,
        reason=answer.reason,
        actor=answer.actor,
        arguments_json="" if answer.arguments is None else json.dumps(dict(answer.arguments)),
    )


def was_overtaken(error: BaseException) -> bool:
    return isinstance(error, CallError) and error.reason in _OVERTAKEN
