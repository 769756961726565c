"""Writes one answer as chunks of a UI message stream. Each of the model's replies is a step."""

from collections.abc import Awaitable

from turnkeep import v1
from turnkeep_server.api.http.ai_sdk.inputs import Held, answer_id
from turnkeep_server.api.http.ai_sdk.messages import input_of, outcome_of, sources_of
from turnkeep_server.api.http.chats.chat import Ending
from turnkeep_server.api.http.chats.narration import (
    Asked,
    Called,
    Decided,
    Happening,
    Opened,
    Piece,
    Replied,
    Settled,
    Withdrawn,
)
from turnkeep_server.api.http.sse import EventStream

_FINISH_REASONS = {
    v1.STOP_REASON_END_TURN: "stop",
    v1.STOP_REASON_MAX_TOKENS: "length",
    v1.STOP_REASON_REFUSAL: "content-filter",
}
# Version 6 does not know `reset-step`, and quotes the chunk in its error.
_WHY_RESET = "The model is writing this reply again. Call resumeStream() to read it."


class Answer:
    """Every call is sent as the server's, and one is handed to the page only when the stream ends.

    The page runs a call as soon as it is handed one, so a replay must never hand over an old one.
    """

    def __init__(self, stream: EventStream, held: Held) -> None:
        self._stream = stream
        self._held = held
        self._id = ""
        self._steps_to_skip = held.steps
        self._step: str | None = None  # The open step's reply. Empty once that is withdrawn.
        self._writing = ""  # The type of the part that is open.
        self._calls: dict[str, Called] = {}

    async def show(self, happening: Happening | None) -> None:
        match happening:
            case Piece(reply_id, text, is_reasoning) if not self._steps_to_skip:
                await self._enter_step(reply_id)
                await self._write("reasoning" if is_reasoning else "text", text)
            case Opened():
                self._id = answer_id(happening)
                await self._send("start", messageId=self._id)
            case Replied() if self._steps_to_skip:
                self._steps_to_skip -= 1
            case Replied(reply_id, citations):
                await self._enter_step(reply_id)
                await self._end_text()
                for source in sources_of(citations):
                    await self._stream.send(source)
            case Withdrawn(reply_id) if reply_id == self._step:
                self._step = self._writing = ""
                await self._send("reset-step", reason=_WHY_RESET)
            case Asked(_, question) if question not in self._held.texts:
                await self._write("text", question)
                await self._end_text()
            case Called(call_id):
                self._calls[call_id] = happening
                if call_id not in self._held.calls:
                    await self._call(happening, is_servers=True)
            case Decided(call_id) if self._state_of(call_id).startswith("approval-"):
                await self._call(self._calls[call_id], is_servers=True)
            case Settled():
                await self._settle(happening)
            case None:
                await self._stream.keep_alive()

    async def finish(self, ending: Ending) -> None:
        await self._end_text()
        for called in ending.calls:
            part = self._held.calls.get(called.id)
            if part is None or part.provider_executed:
                await self._call(called, is_servers=False)
        for called in ending.approvals:
            if called.id not in self._calls:  # It was made along with a question, now answered.
                await self._call(called, is_servers=True)
            approval_id = f"{self._id}.{called.id}"  # So an earlier answer may ask for it too.
            await self._send("tool-approval-request", approvalId=approval_id, toolCallId=called.id)
        if self._step is not None:
            await self._send("finish-step")
        result = ending.result
        if result.state == v1.AGENT_STATE_FAILED:
            await self._send("error", errorText=result.error.message)
        elif result.stop_reason == v1.STOP_REASON_INTERRUPTED:
            await self._send("abort")
            await self._send("finish", finishReason="other")
        else:
            waits = "tool-calls" if ending.calls or ending.approvals else "stop"
            await self._send("finish", finishReason=_FINISH_REASONS.get(result.stop_reason, waits))
        await self._stream.end(says_done=True)

    async def _settle(self, settled: Settled) -> None:
        call_id, part = settled.call_id, self._held.calls.get(settled.call_id)
        state, fields = outcome_of(settled)
        if part and part.state.startswith("output-"):
            if part.provider_executed:
                return
            # The page's own result goes back as the server's, or the SDK might post it for ever.
            state = part.state
            is_error = state == "output-error"
            fields = {"errorText": part.error_text or ""} if is_error else {"output": part.output}
        elif settled.is_denied and part and part.approval and part.approval.approved is False:
            await self._send("tool-output-denied", toolCallId=call_id)
            return
        await self._send(f"tool-{state}", toolCallId=call_id, providerExecuted=True, **fields)

    def _state_of(self, call_id: str) -> str:
        return part.state if (part := self._held.calls.get(call_id)) else ""

    async def _enter_step(self, reply_id: str) -> None:
        if self._step != reply_id:
            if self._step:
                await self._send("finish-step")
            if self._step != "":
                await self._send("start-step")
            self._step = reply_id

    async def _write(self, kind: str, text: str) -> None:
        if self._writing != kind:
            await self._end_text()
            self._writing = kind
            await self._send(f"{kind}-start", id=self._step or kind)
        await self._send(f"{kind}-delta", id=self._step or kind, delta=text)

    async def _end_text(self) -> None:
        kind, self._writing = self._writing, ""
        if kind:
            await self._send(f"{kind}-end", id=self._step or kind)

    def _call(self, called: Called, *, is_servers: bool) -> Awaitable[None]:
        return self._send(
            "tool-input-available",
            toolCallId=called.id,
            toolName=called.name,
            input=input_of(called),
            providerExecuted=is_servers,
        )

    def _send(self, kind: str, **fields: object) -> Awaitable[None]:
        return self._stream.send({"type": kind, **fields})
