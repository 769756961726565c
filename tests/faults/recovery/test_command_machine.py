"""Random commands against a real server and store, checked after each against the rules."""

import asyncio
import itertools

from hypothesis import Phase, settings
from hypothesis import strategies as st
from hypothesis.stateful import (
    RuleBasedStateMachine,
    initialize,
    invariant,
    precondition,
    rule,
    run_state_machine_as_test,
)

from tests.faults.recovery.expected_session import ExpectedSession
from tests.support.calls import of_kind, read_until, refused, tool
from tests.support.crashing import crash
from tests.support.scripted import Fail, Say, Use
from turnkeep import v1

CONFIG = {"client_tools": [tool("free"), tool("gated")], "require_approval": ["gated"]}
POLICIES = st.sampled_from(["QUEUE", "STEER", "INTERRUPT", "REJECT"])
TOOLS = st.lists(st.sampled_from(["free", "gated"]), max_size=3)


class Rig:
    """Lets Hypothesis, in its own thread, drive a server on the test's event loop."""

    def __init__(self, serve, model, server):
        self._serve, self._loop = serve, asyncio.get_running_loop()
        self.model, self.server = model, server
        self.request_ids = map(str, itertools.count())
        model.respond = self._hold

    def _hold(self, _):
        self._reply = self._loop.create_future()
        return self._reply

    def do(self, start):
        async def run():
            return await asyncio.wait_for(start(), 30)

        return asyncio.run_coroutine_threadsafe(run(), self._loop).result()

    async def reply(self, session_id, reply):
        """Returns the first event that the reply leads to."""
        after = (await self.server.api.status(session_id)).last_sequence
        self._reply.set_result(reply)
        stream = self.server.api.Watch(session_id=session_id, after_sequence=after)
        events = await read_until(stream, lambda event: event.sequence)
        stream.cancel()
        return events[-1]

    async def crash(self):
        await crash(self.server)
        self.server = await self._serve()


def attempt(generation):
    return v1.Attempt(task_id="task", dispatch_generation=generation) if generation else None


def when(holds):
    return precondition(lambda machine: holds(machine.expected))


class Commands(RuleBasedStateMachine):
    def __init__(self, rig):
        super().__init__()
        self.rig = rig

    def call(self, method, **fields):
        rpc = getattr(self.rig.server.api, method)
        return self.rig.do(lambda: rpc(session_id=self.session_id, **fields))

    def call_and_keep(self, method, **fields):
        first = self.call(method, **fields)
        self.repeats.append((method, fields, first))
        return first

    @initialize(step_mode=st.booleans())
    def create(self, step_mode):
        config = CONFIG | {"step_mode": step_mode}
        created = self.rig.do(lambda: self.rig.server.api.CreateSession(config=config))
        self.session_id, self.expected = created.session.session_id, ExpectedSession(step_mode)
        self.log, self.repeats, self.crashes = [], [], 0
        self.rig.model.requests.clear()
        self.send("QUEUE", 0)

    @rule(on_busy=POLICIES, generation=st.integers(0, 3))
    def send(self, on_busy, generation):
        fields = {"message": "hi", "on_busy": f"ON_BUSY_{on_busy}", "attempt": attempt(generation)}
        fields["request_id"] = next(self.rig.request_ids)
        if refusal := self.expected.refusal(on_busy, generation):
            with refused(*refusal):
                self.call("SendMessage", **fields)
        else:
            turn_id = self.call_and_keep("SendMessage", **fields).turn_id
            self.expected.admit(turn_id, on_busy, generation)

    @when(lambda expected: expected.state == "RUNNING")
    @rule(tools=TOOLS, fails=st.sampled_from([False] * 5 + [True]))
    def model_replies(self, tools, fails):
        reply = Fail(401) if fails else Say("ok", calls=[Use(name) for name in tools])
        event = self.rig.do(lambda: self.rig.reply(self.session_id, reply))
        turn = self.expected.active
        turn.calling = False
        turn.calls = {call.id: call.name for call in event.assistant_message.tool_calls}
        if fails or not (tools or turn.steered):
            self.expected.end([turn], "FAILED" if fails else "COMPLETED")

    @when(lambda expected: expected.pending("out"))
    @rule(place=st.sampled_from([0, -1]))
    def answer(self, place):
        call_id = self.expected.pending("out")[place]
        self.call_and_keep("SubmitToolResult", results=[{"tool_call_id": call_id, "content": "ok"}])
        del self.expected.active.calls[call_id]

    @when(lambda expected: expected.pending("asking"))
    @rule(place=st.sampled_from([0, -1]), allow=st.booleans())
    def decide(self, place, allow):
        call_id = self.expected.pending("asking")[place]
        self.call_and_keep("ConfirmToolCall", tool_call_id=call_id, allow=allow)
        self.expected.active.calls[call_id] = "free"
        if not allow:
            del self.expected.active.calls[call_id]

    @when(lambda expected: expected.active)
    @rule()
    def pause(self):
        self.call("Pause")
        self.expected.active.paused = True

    @when(lambda expected: expected.active)
    @rule()
    def resume(self):
        self.call_and_keep("Resume", request_id=next(self.rig.request_ids))
        turn = self.expected.active
        turn.may_step = turn.paused and not (turn.calling or turn.calls)
        turn.paused = False

    @rule(place=st.integers(0, 2))
    def interrupt(self, place):
        turns = self.expected.turns[place : place + 1]
        turn_id = "" if not place else turns[0].id if turns else "turn_unknown"
        ended = self.call_and_keep(
            "Interrupt", turn_id=turn_id, request_id=next(self.rig.request_ids)
        )
        assert ended.interrupted == bool(turns)
        self.expected.end(turns, "INTERRUPTED")

    @rule(generation=st.integers(1, 3))
    def abort(self, generation):
        turns = [turn for turn in self.expected.turns if turn.generation == generation]
        assert self.call("AbortAttempt", attempt=attempt(generation)).aborted == bool(turns)
        self.expected.end(turns, "INTERRUPTED")
        if generation >= self.expected.generation:
            self.expected.aborted.add(generation)

    @precondition(lambda self: len(self.log) > 30)
    @rule()
    def stop(self):
        self.call("Stop")
        self.expected.end(self.expected.turns, "STOPPED")
        self.expected.stopped = True

    @rule(pick=st.integers(0, 50))
    def repeat_an_earlier_call(self, pick):
        method, fields, first = self.repeats[pick % len(self.repeats)]
        again = self.call(method, **fields)
        assert hasattr(first, "session") or again == first
        assert not self.call("ListEvents", after_sequence=len(self.log)).events

    @precondition(lambda self: self.crashes < 2)
    @rule()
    def crash(self):
        self.rig.do(self.rig.crash)
        self.crashes += 1
        self.expected.model_calls += self.expected.state == "RUNNING"

    @invariant()
    def the_server_agrees(self):
        expected, rig = self.expected, self.rig
        expected.advance()
        if expected.model_calls:
            rig.do(lambda: rig.model.received(expected.model_calls))
        session = self.call("Status").session
        assert v1.AgentState.Name(session.state) == f"AGENT_STATE_{expected.state}"
        assert [call.id for call in session.pending_tool_calls] == expected.pending("out")
        assert [call.id for call in session.pending_approvals] == expected.pending("asking")
        assert session.queued_turns == len(expected.turns[1:])
        assert bool(session.replica) == (expected.state == "RUNNING")
        assert rig.do(lambda: rig.server.api.ListSessions(page_size=1)).sessions == [session]

        self.log += self.call("ListEvents", after_sequence=len(self.log)).events
        assert [event.sequence for event in self.log] == [*range(1, session.last_sequence + 1)]
        results = [each.result for each in of_kind(self.log, "turn_finished")]
        assert [(each.turn_id, v1.AgentState.Name(each.state)) for each in results] == [
            (turn_id, f"AGENT_STATE_{state}") for turn_id, state in expected.endings
        ]
        handed_out = [each.call.id for each in of_kind(self.log, "tool_requested")]
        assert len(handed_out) == len(set(handed_out))
        assert len(rig.model.requests) == expected.model_calls

    def teardown(self):
        if hasattr(self, "session_id"):
            assert self.call("ReleaseSession").released
            assert not self.rig.server.parts.leases.held


async def test_any_sequence_of_commands_follows_the_rules(serve, server, model):
    rig = Rig(serve, model, server)
    # No shrinking: against a real server it takes minutes.
    limits = settings(max_examples=20, stateful_step_count=30, phases=[Phase.generate])
    await asyncio.to_thread(run_state_machine_as_test, lambda: Commands(rig), settings=limits)
