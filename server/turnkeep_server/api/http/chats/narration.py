"""Turns a session's events into what a chat page shows of them."""

from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from dataclasses import dataclass

from turnkeep import v1
from turnkeep_server.core.log.said import FROM_A_CALLER
from turnkeep_server.core.log.tool_names import ASK_USER

# Is given an event's session, a field's preview and its blob's id. Gives the text to show.
TextReader = Callable[[str, str, str], Awaitable[str]]

LOGGED = "logged_"  # Starts the id of a user's message that a page was given from the log.
_WITH_A_CALL = {
    "approval_requested",
    "approval_decided",
    "tool_requested",
    "tool_queued",
    "tool_started",
    "tool_backgrounded",
}
_FAILURES = {
    v1.TOOL_OUTCOME_DENIED: "The call was denied.",
    v1.TOOL_OUTCOME_NOT_RUN: "The call did not run.",
    v1.TOOL_OUTCOME_UNKNOWN: "It is not known whether the call ran.",
}


@dataclass(slots=True)
class Said:
    """By the user. Files are only named, since their bytes need a token."""

    id: str
    text: str


@dataclass(slots=True)
class Opened:
    """An answer begins: a turn's, or the rest of one whose question has been answered."""

    turn_id: str
    sequence: int


@dataclass(slots=True)
class Piece:
    reply_id: str
    text: str
    is_reasoning: bool


@dataclass(slots=True)
class Replied:
    reply_id: str
    citations: Sequence[v1.Citation]


@dataclass(slots=True)
class Withdrawn:
    reply_id: str


@dataclass(slots=True)
class Asked:
    id: str
    question: str


@dataclass(slots=True)
class Called:
    id: str
    name: str
    arguments_json: str
    reply_id: str


@dataclass(slots=True)
class Decided:
    call_id: str


@dataclass(slots=True)
class Settled:
    call_id: str
    content: str
    is_error: bool = False
    is_denied: bool = False


Happening = Said | Opened | Piece | Replied | Withdrawn | Asked | Called | Decided | Settled


class Narrator:
    """Tells of a call when something first happens to it, since a subagent's is in no reply."""

    def __init__(self, read_text: TextReader, *, has_deltas: bool) -> None:
        self._read_text = read_text
        self._has_deltas = has_deltas
        self._reply_id = ""
        self._is_settled: dict[str, bool] = {}  # For each call that it has told of.
        self._questions: set[str] = set()
        self._calls: dict[str, v1.ToolCall] = {}  # The last reply's calls.

    async def tell(self, event: v1.Event) -> AsyncIterator[Happening]:
        kind, session_id = event.WhichOneof("kind"), event.session_id
        if kind == "delta":
            delta = event.delta
            yield Piece(delta.message_id, delta.text, delta.channel == v1.DELTA_CHANNEL_REASONING)
        elif kind == "draft_discarded":
            yield Withdrawn(event.draft_discarded.message_id)
        elif kind == "assistant_message":
            reply = event.assistant_message
            self._reply_id, self._calls = reply.message_id, {c.id: c for c in reply.tool_calls}
            if not self._has_deltas:
                for piece in await self._pieces(session_id, reply.message_id, reply):
                    yield piece
            yield Replied(reply.message_id, reply.citations)
        elif kind in _WITH_A_CALL or kind == "tool_finished":
            for happening in await self._of_a_call(event, kind):
                yield happening
        elif kind == "user_message":
            message = event.user_message
            is_said = message.origin in FROM_A_CALLER and not message.HasField("start_time")
            if is_said and (text := await self._said(session_id, message)):
                yield Said(f"{LOGGED}{event.sequence}", text)
        elif kind == "message_imported":
            for happening in await self._imported(event):
                yield happening
        elif kind == "turn_finished":  # An agent CLI's own calls get no result.
            for call_id, is_settled in self._is_settled.items():
                if not is_settled:
                    yield Settled(call_id, "")
            self._is_settled = dict.fromkeys(self._is_settled, True)

    async def called(self, session_id: str, call: v1.ToolCall) -> Called:
        """An end user is not shown the arguments of the agent's own calls."""
        arguments = await self._read_text(session_id, call.arguments_json, call.arguments_blob_id)
        return Called(call.id, call.name, arguments or "{}", self._reply_id)

    async def _of_a_call(self, event: v1.Event, kind: str) -> list[Happening]:
        result = event.tool_finished.result
        if kind == "tool_finished":
            unseen = v1.ToolCall(id=result.tool_call_id, name=result.name)
            call = self._calls.get(result.tool_call_id, unseen)
        else:
            call = getattr(event, kind).call
        if call.id in self._questions or self._is_settled.get(call.id):
            return []
        if call.question:
            self._questions.add(call.id)
            return [Asked(call.id, call.question)]
        told: list[Happening] = []
        if call.id not in self._is_settled:
            if call.name == ASK_USER and kind == "tool_finished" and call.id not in self._calls:
                return []  # It was asked before these events, which begin with its answer.
            self._is_settled[call.id] = False
            told.append(await self.called(event.session_id, call))
        if kind == "approval_decided" and event.approval_decided.allow:
            told.append(Decided(call.id))
        elif kind == "tool_backgrounded":
            self._is_settled[call.id] = True
            told.append(Settled(call.id, "The call goes on in the background."))
        elif kind == "tool_finished":
            self._is_settled[call.id] = True
            text = await self._read_text(event.session_id, result.content, result.content_blob_id)
            failure = _FAILURES.get(result.outcome, "")
            is_denied = result.outcome == v1.TOOL_OUTCOME_DENIED
            told.append(
                Settled(call.id, text or failure, result.is_error or bool(failure), is_denied)
            )
        return told

    async def _imported(self, event: v1.Event) -> list[Happening]:
        message, id_ = event.message_imported.message, f"{LOGGED}{event.sequence}"
        if message.role == v1.ROLE_USER:
            return [Said(id_, await self._said(event.session_id, message))]
        if message.role != v1.ROLE_ASSISTANT or not message.text:
            return []
        return [*await self._pieces(event.session_id, id_, message), Replied(id_, ())]

    async def _said(self, session_id: str, message: v1.UserMessage | v1.AgentMessage) -> str:
        text = await self._read_text(session_id, message.text, message.text_blob_id)
        files = (f"[{each.name or each.media_type}]" for each in message.attachments)
        return "\n".join([text, *files]).strip()

    async def _pieces(
        self, session_id: str, reply_id: str, reply: v1.AssistantMessage | v1.AgentMessage
    ) -> list[Piece]:
        reasoning = await self._read_text(session_id, reply.reasoning, reply.reasoning_blob_id)
        text = await self._read_text(session_id, reply.text, reply.text_blob_id)
        pieces = Piece(reply_id, reasoning, True), Piece(reply_id, text, False)
        return [each for each in pieces if each.text]
