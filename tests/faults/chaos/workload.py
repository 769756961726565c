"""What clients do. To cover a new command, write an action and add it to `ACTIONS`.

A new kind of tool goes in agents.py and in the model's `PLANS`, and notes each run as an `Effect`.
"""

import asyncio
import contextlib
import itertools
import json
import time

from tests.faults.chaos.agents import CONFIG
from tests.faults.chaos.client import Refused
from tests.faults.chaos.evidence import Diary, Effect, Stream
from tests.faults.chaos.model import PLANS
from tests.support.calls import kind
from turnkeep import v1
from turnkeep_server.core.log.views import is_at_rest

ON_BUSY = [v1.ON_BUSY_QUEUE, v1.ON_BUSY_STEER, v1.ON_BUSY_INTERRUPT, v1.ON_BUSY_REJECT]
GONE = ("SESSION_NOT_FOUND", "REQUEST_RELEASED")


class Conversation:
    """One session, from its making to its end, with several callers at once."""

    def __init__(self, name, client, dice, effects):
        self.client = client
        self.effects = effects
        self.dice = dice
        self.diary = Diary()
        self.names = (f"{name}-{number}" for number in itertools.count())
        self.excuses = set()  # Refusals that any call may get by now.
        self._answering = asyncio.Lock()

    async def hold(self):
        method, request = await self._begin()
        async with asyncio.TaskGroup() as group:
            attending = group.create_task(self.excused(self._attend()))
            actions = self.dice.choices(list(ACTIONS), ACTIONS.values(), k=self.dice.randint(2, 8))
            async with asyncio.TaskGroup() as callers:
                for action in actions:
                    callers.create_task(self.excused(action(self)))
                    await asyncio.sleep(self.dice.choice([0, 0.1, 0.3, 0.6]))
            await self.excused(self._wait_for_turns())
            await self.excused(self._wait_for_rest())
            attending.cancel()
        if self.diary.released:
            await self._expect_gone("Status", session_id=self.diary.session_id)
            await self._expect_gone(method, **request)

    async def call(self, method, *expected, **fields):
        """A call about this session. Gives None if it is refused for one of those reasons."""
        try:
            return await self.client.call(method, session_id=self.diary.session_id, **fields)
        except Refused as refusal:
            if refusal.reason not in expected:
                raise
            return None

    def order(self):
        return f"<{next(self.names)} {self.dice.choice(list(PLANS))}>"

    @contextlib.contextmanager
    def message(self, *expected):
        """Gives a new message's text and fields, and notes it if it is refused."""
        text = self.order()
        fields = {"request_id": text, "on_busy": self.dice.choice(ON_BUSY)}
        try:
            yield text, fields
        except Refused as refusal:
            if refusal.reason not in ("SESSION_BUSY", "SESSION_STOPPED", *expected):
                raise
            self.diary.refused.append(text)

    def note_result(self, result):
        if result.done:
            self.diary.results.append((result.turn_id, result.state, result.output))

    async def _begin(self):
        text = self.order()
        request = {"request_id": text, "config": CONFIG}
        if self.dice.random() < 0.5:
            request["session_key"] = next(self.names)
        if self.dice.random() < 0.3:
            created = await self.client.call("CreateSession", **request)
            self.diary.session_id = created.session.session_id
            return "CreateSession", request
        started = await self.client.call("Start", task=text, **request)
        self.diary.session_id = started.session_id
        self.diary.acknowledged[text] = started.turn_id
        return "Start", request | {"task": text}

    async def excused(self, coroutine):
        try:
            await coroutine
        except Refused as refusal:
            if refusal.reason not in self.excuses:
                raise

    async def _attend(self):
        """Watches the session, decides its approvals and runs its tools, and its subagents'."""
        events = self.client.stream(
            "Watch", self.diary, session_id=self.diary.session_id, follow=True
        )
        async with contextlib.aclosing(events):
            async for event in events:
                if kind(event) in ("tool_requested", "approval_requested"):
                    async with self._answering:
                        session = (await self.call("Status")).session
                        for call in session.pending_approvals:
                            await self._decide(call)
                        for call in session.pending_tool_calls:
                            await (self._answer() if call.question else self._run_tool(call))

    async def _answer(self):
        """If another caller's message came first, this one is a turn of its own."""
        text = f"<{next(self.names)} chat>"
        sent = await self.call("SendMessage", message=text, request_id=text)
        self.diary.acknowledged[text] = sent.turn_id

    async def _wait_for_rest(self):
        """Background calls and follow-ups lead to turns that no caller knows of."""
        while True:
            async with self._answering:
                if is_at_rest((await self.call("Status")).session):
                    return
            await asyncio.sleep(0.2)

    async def _decide(self, call):
        if allow := self.dice.random() < 0.7:
            self.diary.allowed.add(call.id)
        await self.call("ConfirmToolCall", "TOOL_CALL_SETTLED", tool_call_id=call.id, allow=allow)

    async def _run_tool(self, call):
        # It is not deduplicated by id: a call that was answered must never be pending again.
        deed = json.loads(call.arguments_json)["deed"]
        asker = call.origin_session_id or self.diary.session_id
        self.effects.append(Effect(call.name, deed, call.id, asker))
        result = v1.ToolResult(tool_call_id=call.id, content=f"did {deed}")
        await self.call("SubmitToolResult", results=[result])

    async def _wait_for_turns(self):
        for turn_id in dict.fromkeys(self.diary.acknowledged.values()):
            result = v1.AgentResult()
            while not result.done:
                waited = await self.call(
                    "Wait", turn_id=turn_id, after_sequence=result.last_sequence
                )
                result = waited.result
            self.note_result(result)

    async def _expect_gone(self, method, **fields):
        try:
            await self.client.call(method, **fields)
        except Refused as refusal:
            if refusal.reason not in GONE:
                raise
        else:
            self.diary.signs_of_life.append(f"{method} succeeded")


async def run(talk):
    with talk.message() as (text, fields):
        result = (await talk.call("Run", task=text, **fields)).result
        talk.diary.acknowledged[text] = result.turn_id
        talk.note_result(result)


async def run_stream(talk):
    with talk.message() as (text, fields):
        fields |= {"task": text, "session_id": talk.diary.session_id}
        last, sequence = v1.Event(), 0
        async for last in talk.client.stream("RunStream", talk.diary, **fields):
            if last.turn_id:
                talk.diary.acknowledged[text] = last.turn_id
            sequence = last.sequence or sequence
        if kind(last) != "turn_finished":
            talk.diary.early_ends.append((last.turn_id, sequence))


async def send(talk):
    with talk.message() as (text, fields):
        sent = await talk.call("SendMessage", message=text, **fields)
        talk.diary.acknowledged[text] = sent.turn_id


async def send_later(talk):
    start_time = time.time_ns() // 1000 + talk.dice.randrange(2_500_000)
    with talk.message() as (text, _):
        when = {"seconds": start_time // 10**6, "nanos": start_time % 10**6 * 1000}
        sent = await talk.call("SendMessage", message=text, request_id=text, start_time=when)
        talk.diary.acknowledged[text] = sent.turn_id
        talk.diary.delayed[sent.turn_id] = start_time


async def send_two_at_once(talk):
    async with asyncio.TaskGroup() as group:
        for _ in range(2):
            group.create_task(talk.excused(send(talk)))


async def start_and_abort(talk):
    """The abort may come first."""
    attempt = v1.Attempt(task_id=next(talk.names), attempt_id="a", dispatch_generation=1)

    async def start():
        await asyncio.sleep(talk.dice.uniform(0, 0.1))
        with talk.message("ATTEMPT_ABORTED") as (text, fields):
            started = await talk.call("Start", task=text, attempt=attempt, **fields)
            talk.diary.acknowledged[text] = started.turn_id

    async with asyncio.TaskGroup() as group:
        group.create_task(talk.excused(start()))
        await asyncio.sleep(talk.dice.uniform(0, 0.3))
        await talk.excused(talk.call("AbortAttempt", attempt=attempt))


async def pause_and_resume(talk):
    await talk.call("Pause", "NO_ACTIVE_TURN")
    await asyncio.sleep(talk.dice.uniform(0, 0.5))
    await talk.call("Resume", "NO_ACTIVE_TURN", request_id=next(talk.names))


async def interrupt(talk):
    await talk.call("Interrupt", request_id=next(talk.names))


async def list_events(talk):
    page = await talk.call("ListEvents")
    talk.diary.streams.append(Stream(0, events=[each.SerializeToString() for each in page.events]))


async def stop(talk):
    talk.excuses.add("SESSION_STOPPED")
    await talk.call("Stop")


async def release(talk):
    talk.excuses.update(["SESSION_STOPPED", *GONE])
    await talk.call("ReleaseSession")
    talk.diary.released = True


# Each with its weight.
ACTIONS = {
    run: 6,
    run_stream: 8,
    send: 8,
    send_later: 4,
    send_two_at_once: 3,
    start_and_abort: 3,
    pause_and_resume: 4,
    interrupt: 4,
    list_events: 2,
    stop: 1,
    release: 1,
}
