"""Makes a response of a turn's events. It comes out the same live as from the stored log.

A response ends when its turn does, or when the turn has something for the caller to answer.
"""

from collections.abc import Awaitable, Callable
from contextlib import aclosing

from turnkeep import v1
from turnkeep_server.api.call import Enough
from turnkeep_server.api.http.gateway import Gateway
from turnkeep_server.api.http.openai import ids, logs
from turnkeep_server.api.http.openai.ids import ResponseId
from turnkeep_server.api.http.openai.output import Output
from turnkeep_server.api.http.reads import stored_events, whole

_WAITING = (v1.AGENT_STATE_WAITING_TOOL, v1.AGENT_STATE_WAITING_APPROVAL)
_CUT_SHORT = {
    v1.STOP_REASON_MAX_TOKENS: "max_output_tokens",
    v1.STOP_REASON_REFUSAL: "content_filter",
}


class Reading:
    def __init__(
        self,
        gateway: Gateway,
        *,
        is_json: bool = False,
        shows_approvals: bool = True,
        starting_after: int = -1,
    ) -> None:
        self.id = ResponseId("", "", is_json=is_json)
        self.output = Output(starting_after)
        self.opening = v1.Event()
        self.status = "in_progress"
        self.cut_short_by = ""
        self.ended_at = 0
        self.handed_over_at = 0  # The sequence of the last call that the caller is to answer.
        self.result: v1.AgentResult | None = None  # If the turn ended with it.
        self.usage = v1.Usage()
        # What the caller is to answer, by call id.
        self.calls: dict[str, v1.ToolCall] = {}
        self.approvals: dict[str, v1.ToolCall] = {}
        self.cursor = 0
        # Is told of each event that has been taken in, and whether that was a heartbeat.
        self.listener: Callable[[bool], Awaitable[None]] | None = None
        self._gateway = gateway
        self._shows_approvals = shows_approvals
        self._is_waiting = True  # As a turn is, when a response opens in the middle of it.
        self._waits_since = v1.Event()
        self._has_replied = False  # In the present iteration.
        self._was_steered = False
        self._answer_id = ""

    @property
    def is_open(self) -> bool:
        return self.cursor > 0

    @property
    def has_ended(self) -> bool:
        return self.status != "in_progress"

    async def replay(self, response_id: ResponseId) -> None:
        """Takes in what is stored of that response."""
        self.id, start = response_id, response_id.opening
        self._shows_approvals &= start > 0
        log = stored_events(self._gateway, response_id.session_id, max(0, start - 1))
        async with aclosing(log):
            async for event in log:
                is_first = event.turn_id == self.id.turn_id and not event.HasField("turn_finished")
                if not (self.is_open or is_first):
                    if start:
                        break
                    continue
                await self._take(event, may_stop=start > 0)
                if self.has_ended:
                    break
        if not self.is_open:
            raise ids.not_found()
        if not self.has_ended and self._needs_caller():
            await self._hand_over(self._waits_since)
            await self._tell(is_heartbeat=False)

    def open_at(self, event: v1.Event) -> None:
        self.id = ResponseId(event.session_id, event.turn_id, event.sequence, self.id.is_json)

    async def read(self, event: v1.Event) -> None:
        await self._take(event, may_stop=True)
        if self.has_ended and self.result is None:
            raise Enough

    async def follow(self, *, deltas: bool) -> None:
        """Reads on to the response's end."""

        async def read(event: v1.Event) -> None:
            await self.read(event)
            if self.has_ended:
                raise Enough

        if not self.has_ended:
            watch = v1.WatchRequest(
                session_id=self.id.session_id,
                after_sequence=self.cursor,
                follow=True,
                skip_deltas=not deltas,
            )
            await self._gateway.read_events(watch, read)
        if not self.has_ended:
            raise ids.not_found()

    async def _take(self, event: v1.Event, *, may_stop: bool) -> None:
        kind = event.WhichOneof("kind")
        if not self.is_open:
            self.opening, self.cursor = event, event.sequence
        elif event.turn_id != self.id.turn_id:
            self.cursor = event.sequence or self.cursor
            if kind != "heartbeat":
                return
        elif event.sequence:
            self.cursor = event.sequence
            self.output.move_to(event.sequence - self.opening.sequence)
            await self._take_stored(event, kind)
            if may_stop and not self.has_ended and self._needs_caller():
                await self._hand_over(event)
        elif event.delta.channel == v1.DELTA_CHANNEL_TEXT and not self.id.is_json:
            self.output.write(event.delta.message_id, event.delta.text.encode())
        await self._tell(is_heartbeat=kind == "heartbeat")

    async def _tell(self, *, is_heartbeat: bool) -> None:
        if self.listener is not None:
            await self.listener(is_heartbeat)

    async def _take_stored(self, event: v1.Event, kind: str | None) -> None:
        match kind:
            case "turn_started":
                self._is_waiting = False
            case "user_message":
                self._was_steered = True
            case "iteration_started":
                if self._answer_id and not self._was_steered:  # It did not match its schema.
                    self.output.take_back(self._answer_id)
                self._is_waiting = self._has_replied = self._was_steered = False
                self._answer_id = ""
                self.output.begin_draft()
            case "draft_discarded" if not self.id.is_json:
                self.output.discard_draft(event.draft_discarded.message_id)
                self.output.begin_draft()
            case "assistant_message":
                await self._take_reply(event.assistant_message)
            case "state_changed":
                self._is_waiting, self._waits_since = event.state_changed.state in _WAITING, event
            case "tool_requested" if not (call := event.tool_requested.call).background:
                self.calls[call.id], self.handed_over_at = call, event.sequence
                self._waits_since = event
            case "approval_requested" if self._shows_approvals:
                if not (call := event.approval_requested.call).background:
                    self.approvals[call.id], self.handed_over_at = call, event.sequence
            case "approval_decided":
                self.approvals.pop(event.approval_decided.call.id, None)
            case "tool_finished":
                self.calls.pop(event.tool_finished.result.tool_call_id, None)
                self.approvals.pop(event.tool_finished.result.tool_call_id, None)
            case "turn_finished":
                await self._finish(event.turn_finished.result)
                self.ended_at = event.time.seconds

    async def _take_reply(self, reply: v1.AssistantMessage) -> None:
        self._has_replied = True
        self._answer_id = "" if reply.tool_calls else reply.message_id
        for count, value in reply.usage.ListFields():
            setattr(self.usage, count.name, getattr(self.usage, count.name) + value)
        if not self.id.is_json:
            self.output.keep_draft(reply, await self._whole(reply.text, reply.text_blob_id))
        if reasoning := await self._whole(reply.reasoning, reply.reasoning_blob_id):
            self.output.reason(reply.message_id, reasoning)
        self.output.begin_draft()

    def _needs_caller(self) -> bool:
        return self._is_waiting and bool(self.calls or self.approvals)

    async def _hand_over(self, event: v1.Event) -> None:
        self.output.move_to(event.sequence - self.opening.sequence)
        if self.approvals and not (self._has_replied or self.id.is_json):
            # A CLI asks in the middle of its reply, all of which the next response has.
            self.output.discard_draft(f"msg_{next(iter(self.approvals))}")
        where = self._gateway, self.id.session_id
        for call in self.calls.values():
            if call.question:
                self.output.say(f"msg_{call.id}", call.question)
            else:
                self.output.call(call, await logs.arguments_of(*where, call))
        for call in self.approvals.values():
            self.output.ask_approval(call, await logs.arguments_of(*where, call))
        self.status, self.ended_at = "completed", event.time.seconds

    async def _finish(self, result: v1.AgentResult) -> None:
        self.output.discard_draft()
        self.result, opening = result, self.opening
        if opening.HasField("user_message") and not opening.user_message.tool_call_id:
            self.usage = result.usage  # This also has what its subagents used.
        if result.state == v1.AGENT_STATE_FAILED:
            self.status = "failed"
        elif result.state != v1.AGENT_STATE_COMPLETED:
            self.status = "cancelled"
        else:
            self.cut_short_by = _CUT_SHORT.get(result.stop_reason, "")
            self.status = "incomplete" if self.cut_short_by else "completed"
            if self.id.is_json:
                text = await self._whole(result.output_json, result.output_json_blob_id)
                text = text or await self._whole(result.output, result.output_blob_id)
                self.output.say(f"msg_{result.turn_id}", text)

    def _whole(self, shown: str, blob_id: str) -> Awaitable[str]:
        return whole(self._gateway, self.id.session_id, shown, blob_id)
