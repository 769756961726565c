"""Hands a consult to its receiver, and keeps the promises that `Receiver` makes."""

import asyncio
import contextlib
import dataclasses
import io
import json
from collections.abc import AsyncIterator

from turnkeep import v1
from turnkeep_server.backends.approvals.approvals import Approvals, Describe
from turnkeep_server.backends.backend import (
    Answer,
    BackendError,
    BackendEvent,
    Channel,
    Decision,
    Failure,
    Receiver,
    StopReason,
)
from turnkeep_server.base.limits import REPLY_BYTES
from turnkeep_server.base.redaction import Redactor


class ReceiverFailed(Exception):
    """Carries the receiver's own exception past the code that blames the CLI for errors."""

    def __init__(self, error: Exception) -> None:
        self.error = error


class Relay:
    def __init__(self, receiver: Receiver, redactor: Redactor, approvals: Approvals) -> None:
        self.session_id = ""
        self._receiver = receiver
        self._redactor = redactor
        self._approvals = approvals
        self._one_at_a_time = asyncio.Lock()
        self._in_order = asyncio.Lock()  # Approvals reach the receiver as the CLI asked for them.
        self._held_text = self._held_reasoning = self._last_message = ""
        self._message = io.StringIO()
        self._message_size = 0

    async def text(self, delta: str) -> None:
        ready, self._held_text = self._redactor.split(self._held_text + delta)
        await self._deliver(text=ready)

    async def reasoning(self, delta: str) -> None:
        ready, self._held_reasoning = self._redactor.split(self._held_reasoning + delta)
        await self._deliver(reasoning=ready)

    async def flush(self) -> None:
        text, reasoning = self._held_text, self._held_reasoning
        self._held_text = self._held_reasoning = ""
        await self._deliver(self._redactor.text(text), self._redactor.text(reasoning))

    async def end_message(self) -> None:
        await self.flush()
        if self._message_size:
            self._last_message = self._message.getvalue() or self._last_message
            self._message, self._message_size = io.StringIO(), 0
            async with self._receiving():
                await self._receiver.message_end()

    async def event(
        self, channel: Channel, raw: object = None, *, item_id: str = "", text: str = ""
    ) -> None:
        redact = self._redactor
        raw_json = "" if raw is None else redact.json(raw)
        event = BackendEvent(channel, redact.text(item_id or ""), redact.text(text or ""), raw_json)
        async with self._receiving():
            await self._receiver.event(event)

    async def session(self, session_id: str) -> None:
        session_id = self._redactor.text(session_id)
        if session_id != self.session_id:
            self.session_id = session_id
            async with self._receiving():
                await self._receiver.session(session_id)

    async def usage(self, sent: int, made: int, cached: int, reasoning: int) -> None:
        usage = v1.Usage(
            input_tokens=max(sent, 0),
            output_tokens=max(made, 0),
            cached_input_tokens=max(cached, 0),
            reasoning_tokens=max(reasoning, 0),
        )
        if usage.ByteSize():
            async with self._receiving():
                await self._receiver.usage(usage)

    async def cost(self, micros: int) -> None:
        async with self._receiving():
            await self._receiver.usage(v1.Usage(cost_micros=max(micros, 0)))

    async def approve(self, name: str, arguments: object, describe: Describe) -> Decision:
        """The decision's `arguments_json` is set only if it differs from what was asked."""
        automatic = self._approvals.automatic
        asked = self._redactor.json(arguments)
        shown = json.loads(asked)
        async with self._in_order:
            action = await asyncio.to_thread(self._approvals.action, describe, shown)
        # What redaction has hidden might be anything.
        is_allowed = automatic.allows_name(name) or (
            action is not None and shown == arguments and automatic.allows(action)
        )
        ask = self._receiver.auto_approve if is_allowed else self._receiver.approve
        try:
            decision = await ask(self._redactor.text(name), asked, action)
        except Exception as error:
            raise ReceiverFailed(error) from None
        if not decision.arguments_json or json.loads(decision.arguments_json) == shown:
            return dataclasses.replace(decision, arguments_json="")
        if self._approvals.takes_edits:
            return decision
        return Decision(False, "this CLI cannot take an edited call")

    async def answer(self, stop_reason: StopReason = "end") -> Answer:
        await self.end_message()
        return Answer(self._last_message, self.session_id, stop_reason)

    async def _deliver(self, text: str = "", reasoning: str = "") -> None:
        if not text and not reasoning:
            return
        self._message_size += len(text) + len(reasoning)
        if self._message_size > REPLY_BYTES:
            message = f"the CLI wrote a message of over {REPLY_BYTES:,} characters"
            raise BackendError(Failure.FAILED, message)
        self._message.write(text)
        async with self._receiving():
            if reasoning:
                await self._receiver.reasoning(reasoning)
            if text:
                await self._receiver.text(text)

    @contextlib.asynccontextmanager
    async def _receiving(self) -> AsyncIterator[None]:
        async with self._one_at_a_time:
            try:
                yield
            except Exception as error:
                raise ReceiverFailed(error) from None
