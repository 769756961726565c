"""Writes one run's events."""

from collections.abc import Awaitable

from turnkeep import v1
from turnkeep_server.api.http.ag_ui.inputs import result_id
from turnkeep_server.api.http.ag_ui.snapshots import Json, messages_of, question_id, text_id
from turnkeep_server.api.http.chats.chat import Chat, Ending
from turnkeep_server.api.http.chats.history import History
from turnkeep_server.api.http.chats.narration import (
    Asked,
    Called,
    Happening,
    Opened,
    Piece,
    Replied,
    Settled,
    Withdrawn,
)
from turnkeep_server.api.http.sse import EventStream

_DECISION_SCHEMA = {
    "type": "object",
    "properties": {
        "approved": {"type": "boolean"},
        "reason": {"type": "string"},
        "editedArgs": {"type": "object"},
    },
    "required": ["approved"],
}


def run_error(reason: v1.ErrorReason.ValueType, message: str) -> Json:
    code = v1.ErrorReason.Name(reason).removeprefix("ERROR_REASON_")
    return {"type": "RUN_ERROR", "code": code, "message": message}


class Run:
    def __init__(
        self, stream: EventStream, chat: Chat, ids: dict[str, str], held: set[str]
    ) -> None:
        self._stream = stream
        self._chat = chat
        self._ids = ids
        self._held = held  # The ids of the messages and calls that the page has whole.
        self._arguments: dict[str, str] = {}  # Of the calls that this run has sent.
        self._writing: Piece | None = None
        self._has_started = False

    async def start(self) -> None:
        self._has_started = True
        await self._send("RUN_STARTED", **self._ids)

    async def show(self, happening: Happening | None) -> None:
        match happening:
            case Piece() if text_id(happening) not in self._held:
                await self._write(happening)
            case Opened():
                await self.start()
            case Replied():
                await self._end_text()
            case Withdrawn(reply_id) if self._writing and self._writing.reply_id == reply_id:
                await self._end_text()
                await self.replace_messages(await self._chat.history())
            case Asked(_, question) if question_id(happening) not in self._held:
                await self._write(Piece(question_id(happening), question, False))
                await self._end_text()
            case Called(call_id) if call_id not in self._held:
                await self._call(happening)
            case Settled(call_id, content) if (id_ := result_id(call_id)) not in self._held:
                await self._send(
                    "TOOL_CALL_RESULT", messageId=id_, toolCallId=call_id, content=content
                )
            case None:
                await self._stream.keep_alive()

    async def replace_messages(self, history: History) -> None:
        messages = await messages_of(history)
        # A client keeps the messages that it knows in their places, and adds the others after
        # them, so it must first forget them all. It forgets reasoning only if it is sent some.
        has_reasoning = any(each["role"] == "reasoning" for each in messages)
        blank = [{"id": "blank", "role": "reasoning", "content": ""}] if has_reasoning else []
        await self._send("MESSAGES_SNAPSHOT", messages=blank)
        await self._send("MESSAGES_SNAPSHOT", messages=messages)
        parts = (part for each in messages for part in (each, *each.get("toolCalls", ())))
        self._held = {part["id"] for part in parts}

    async def finish(self, ending: Ending | None) -> None:
        if not self._has_started:
            await self.start()
        await self._end_text()
        if ending is None:
            await self._send("RUN_FINISHED", **self._ids)
            return
        result = ending.result
        if result.state == v1.AGENT_STATE_FAILED:
            await self._stream.send(run_error(result.error.reason, result.error.message))
            return
        metadata = {"sessionId": result.session_id, "turnId": result.turn_id}
        if result.done:
            name = v1.StopReason.Name(result.stop_reason)
            metadata["stopReason"] = name.removeprefix("STOP_REASON_")
        await self._send(
            "RUN_FINISHED", **self._ids, outcome=await self._outcome(ending), metadata=metadata
        )

    async def _outcome(self, ending: Ending) -> Json:
        if ending.result.stop_reason == v1.STOP_REASON_INTERRUPTED:
            return {"type": "cancelled"}
        for called in ending.calls:  # An end user is shown its arguments only once it is approved.
            if self._arguments.get(called.id) != called.arguments_json:
                await self._call(called)
        if ending.approvals:
            return {
                "type": "interrupt",
                "interrupts": [*map(_interrupt, ending.result.pending_approvals)],
            }
        return {"type": "success", "pendingToolCallIds": [called.id for called in ending.calls]}

    async def _write(self, piece: Piece) -> None:
        id_, last = text_id(piece), self._writing
        if last is None or (last.reply_id, last.is_reasoning) != (
            piece.reply_id,
            piece.is_reasoning,
        ):
            await self._end_text()
            self._writing = piece
            if piece.is_reasoning:
                await self._send("REASONING_START", messageId=id_)
                await self._send("REASONING_MESSAGE_START", messageId=id_, role="reasoning")
            else:
                await self._send("TEXT_MESSAGE_START", messageId=id_, role="assistant")
        kind = "REASONING_MESSAGE_CONTENT" if piece.is_reasoning else "TEXT_MESSAGE_CONTENT"
        await self._send(kind, messageId=id_, delta=piece.text)

    async def _end_text(self) -> None:
        piece, self._writing = self._writing, None
        if piece and piece.is_reasoning:
            await self._send("REASONING_MESSAGE_END", messageId=text_id(piece))
            await self._send("REASONING_END", messageId=text_id(piece))
        elif piece:
            await self._send("TEXT_MESSAGE_END", messageId=piece.reply_id)

    async def _call(self, called: Called) -> None:
        self._arguments[called.id] = called.arguments_json
        parent = {"parentMessageId": called.reply_id} if called.reply_id else {}
        await self._send(
            "TOOL_CALL_START", toolCallId=called.id, toolCallName=called.name, **parent
        )
        await self._send("TOOL_CALL_ARGS", toolCallId=called.id, delta=called.arguments_json)
        await self._send("TOOL_CALL_END", toolCallId=called.id)

    def _send(self, kind: str, **fields: object) -> Awaitable[None]:
        return self._stream.send({"type": kind, **fields})


def _interrupt(call: v1.ToolCall) -> Json:
    return {
        "id": call.id,
        "toolCallId": call.id,
        "reason": "tool_call",
        "message": call.approval_reason or f"Allow the call to {call.name}?",
        "responseSchema": _DECISION_SCHEMA,
        "expiresAt": call.expire_time.ToJsonString(),
    }
