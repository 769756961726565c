"""Drives the core with random commands, from every kind of server that might decide one."""

import copy
import dataclasses
import itertools

from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, invariant, precondition, rule

from tests.support import invariants
from tests.support.calls import of_kind
from turnkeep import v1
from turnkeep_server.base import limits
from turnkeep_server.base.errors import Refusal
from turnkeep_server.core.log import views
from turnkeep_server.core.log.conversation.replies import Reply, RequestedCall
from turnkeep_server.core.log.records import parse_record
from turnkeep_server.core.log.tree import Tree
from turnkeep_server.core.rules import admission, progress, work
from turnkeep_server.core.rules.change import Change, Circumstances
from turnkeep_server.core.rules.commands import answers, control
from turnkeep_server.core.rules.configs.agents import Agents
from turnkeep_server.stored.v1.record_pb2 import Origin

SESSION = "ses_1"
TOOLS = [v1.ToolSpec(name="free", timeout={"seconds": 60}), v1.ToolSpec(name="gated")]
LARGE = "x" * (limits.INLINE_FIELD_BYTES + 1)

configs = st.builds(
    v1.AgentConfig,
    client_tools=st.just(TOOLS),
    require_approval=st.sampled_from([["gated"], ["g*"], ["*"], []]),
    max_iterations=st.sampled_from([None, 1, 2]),
    step_mode=st.sampled_from([None, None, None, True]),
)
attempts = st.builds(
    v1.Attempt,
    task_id=st.sampled_from("ab"),
    attempt_id=st.sampled_from(["", "x"]),
    dispatch_generation=st.integers(1, 3),
)
requested_calls = st.tuples(
    st.sampled_from(["free", "gated"]),
    st.sampled_from(["", "reused", "other"]),
    st.sampled_from(["", "", "", "its arguments are wrong"]),
)
# A server that has room, one that is full or draining, one that does not hold the lease, and one
# that takes the lease from a holder which does not answer.
seats = st.sampled_from(["able", "able", "able", "unable", "elsewhere", "revoking"])
holders = st.sampled_from(["able", "able", "unable"])
picks = st.integers(0, 3)


def everything_in(tree):
    folded = tree.sessions[SESSION]
    messages = [dataclasses.astuple(message) for message in folded.history.messages]
    return folded.state, vars(folded.ledger), messages


class Session(RuleBasedStateMachine):
    def __init__(self):
        super().__init__()
        self.tree, self.stored, self.events = Tree(SESSION), [], []
        self.replayed = Tree(SESSION)
        self.now, self.draft = 10**15, ""
        self.turn_ids = (f"turn_{number:016}" for number in itertools.count())

    def calling(self):
        return bool(self.tree.sessions and work.in_flight(self.tree.root, self.tree.session))

    def change(self, seat, decide):
        """As the engine does it. Returns whether the command was taken."""
        holds = self.calling() and seat in ("able", "unable")
        self.circumstances = circumstances = Circumstances(
            now=self.now,
            agents=Agents("some:model"),
            generation=1,
            can_run=seat == "able",
            leased_elsewhere=self.calling() and seat == "elsewhere",
            draft=lambda *_: (self.draft, "") if holds else None,
            holds_lease=holds,
        )
        change = Change(self.tree, circumstances)
        try:
            decide(change, change.root)
        except Refusal:
            assert everything_in(self.tree) == everything_in(self.replayed)
            return False
        progress.advance(change, change.root)
        if self.stored:  # Nor does a change that the store has not taken yet.
            assert everything_in(self.tree) == everything_in(self.replayed)
        change.adopt()
        for data in change.edits[SESSION].encoded:
            self.stored.append(data)
            record = parse_record(data, SESSION, len(self.stored))
            self.events.append(copy.deepcopy(record.event))
            self.replayed.replay(record)
        self.check_that_somebody_will_go_on(change)
        return True

    def check_that_somebody_will_go_on(self, change):
        session = self.tree.root
        assert (
            not session.open_turns
            or self.calling()
            or change.wants_to_run
            or work.next_deadline(self.tree, change.circumstances)
            or session.state == v1.AGENT_STATE_PAUSED
        )

    def by_holder(self, seat, outcome, *arguments):
        message_id = self.tree.root.active.message_id
        self.change(seat, lambda change, session: outcome(change, session, message_id, *arguments))
        count = len(self.stored)
        self.change(seat, lambda change, session: outcome(change, session, message_id, *arguments))
        assert len(self.stored) == count, "an outcome that is reported twice counts once"

    def call_ids(self):
        """The latest first, so that most picks are of open calls."""
        replies = of_kind(self.events, "assistant_message")
        return [call.id for reply in replies for call in reply.tool_calls][::-1]

    def call_id(self, pick):
        ids = self.call_ids()
        return ids[pick] if pick < len(ids) else "call_unknown"

    def turn_id(self, pick):
        ids = ["", *dict.fromkeys(event.turn_id for event in reversed(self.events))]
        return ids[pick % len(ids)]

    @initialize(config=configs)
    def create(self, config):
        origin = Origin(owner="default", config=config)
        self.change("able", lambda *where: admission.create_session(*where, origin))

    @rule(
        seat=seats,
        text=st.sampled_from(["hi", "hi", "", "large"]),
        config=st.none() | configs,
        on_busy=st.sampled_from(v1.OnBusy.values()),
        attempt=st.none() | attempts,
    )
    def send(self, seat, text, config, on_busy, attempt):
        files = [] if text else [v1.Attachment(media_type="text/plain", data=b"file")]
        text = LARGE if text == "large" else text
        message = admission.Incoming(next(self.turn_ids), text, files, config, "", on_busy, attempt)
        self.change(seat, lambda *where: admission.admit(*where, message))

    @precondition(lambda self: self.tree.sessions and not self.tree.root.open_turns)
    @rule(
        calls=st.lists(requested_calls, min_size=1, max_size=3),
        meanwhile=st.sampled_from(["", "pause", "withdraw", v1.ON_BUSY_STEER, v1.ON_BUSY_QUEUE]),
    )
    def start_a_turn_that_calls_tools(self, calls, meanwhile):
        """A short cut to the states with the most going on, which chance seldom reaches."""
        self.send("able", "hi", None, v1.ON_BUSY_QUEUE, None)
        if meanwhile == "pause":
            self.change("able", control.pause)
        elif meanwhile == "withdraw":
            self.send("elsewhere", "hi", None, v1.ON_BUSY_QUEUE, None)
            self.interrupt("elsewhere", 1)
        elif meanwhile:
            self.send("elsewhere", "hi", None, meanwhile, None)
        if self.calling():
            self.reply("able", "", calls)

    @precondition(calling)
    @rule(
        seat=holders,
        text=st.sampled_from(["ok", "", " "]),
        calls=st.lists(requested_calls, max_size=3),
    )
    def reply(self, seat, text, calls):
        requested = [RequestedCall(name, "{}", *rest) for name, *rest in calls]
        usage = v1.Usage(input_tokens=3, output_tokens=1)
        self.by_holder(
            seat, work.model_replied, Reply("some:model", text, "", requested, usage=usage)
        )

    @precondition(calling)
    @rule(
        seat=holders,
        reason=st.sampled_from(
            [
                v1.ERROR_REASON_PROVIDER_UNAVAILABLE,
                v1.ERROR_REASON_CONTEXT_OVERFLOW,
                v1.ERROR_REASON_ATTACHMENT_REJECTED,
            ]
        ),
    )
    def fail(self, seat, reason):
        self.by_holder(seat, work.model_failed, v1.AgentError(reason=reason))

    @precondition(calling)
    @rule(seat=holders, draft=st.sampled_from(["so far", "", " "]))
    def retry(self, seat, draft):
        self.by_holder(seat, work.discard_draft, "it broke off")
        self.draft = draft

    @precondition(calling)
    @rule(seat=holders)
    def break_down(self, seat):
        (item,) = work.in_flight(self.tree.root, self.tree.session)
        self.change(seat, lambda change, _: work.broke(change, item))

    @rule(seat=holders, crashes=st.sampled_from([1, limits.FATAL_CRASHES]))
    def recover(self, seat, crashes):
        self.change(seat, lambda change, _: work.recover(change, crashes))

    @precondition(call_ids)
    @rule(seat=seats, picked=st.lists(picks, min_size=1, max_size=2), content=st.sampled_from("ab"))
    def answer(self, seat, picked, content):
        results = [v1.ToolResult(tool_call_id=self.call_id(n), content=content) for n in picked]
        if self.change(seat, lambda *where: answers.submit_results(*where, results)):
            count = len(self.stored)
            assert self.change(seat, lambda *where: answers.submit_results(*where, results))
            assert len(self.stored) == count

    @precondition(call_ids)
    @rule(seat=seats, pick=picks, decided=st.sampled_from(["allow", "edit", "deny"]))
    def confirm(self, seat, pick, decided):
        decision = v1.ApprovalDecided(allow=decided != "deny")
        edit = '{"edited":true}' if decided == "edit" else ""
        self.change(
            seat, lambda *where: answers.confirm(*where, self.call_id(pick), decision, edit)
        )

    @rule(seat=seats, command=st.sampled_from([control.pause, control.resume, control.resume]))
    def pause_or_resume(self, seat, command):
        self.change(seat, command)

    @rule(seat=seats, pick=picks)
    def interrupt(self, seat, pick):
        active, named = self.tree.root.active, self.turn_id(pick)
        self.change(seat, lambda *where: control.interrupt(*where, named, "why"))
        # Only a reply that another server is receiving can delay the end.
        if left := self.tree.root.open_turn(named or (active.id if active else "")):
            assert seat == "elsewhere" and left.message_id and left.ending

    @rule(seat=seats, attempt=attempts, pick=picks)
    def abort(self, seat, attempt, pick):
        turn_id = self.turn_id(pick)
        self.change(seat, lambda *where: control.abort_attempt(*where, attempt, turn_id, "why"))

    @rule(seat=seats, dice=st.integers(0, 5))
    def stop_now_and_then(self, seat, dice):
        if dice == 3:
            self.change(seat, control.stop)

    @rule(seat=seats, seconds=st.sampled_from([0, -5, 61, 86_401]))
    def let_time_pass(self, seat, seconds):
        self.now += seconds * limits.SECOND
        self.change(seat, lambda *_: None)
        deadline = work.next_deadline(self.tree, self.circumstances)
        assert (deadline or float("inf")) > self.now

    @invariant()
    def the_log_keeps_the_contract(self):
        events, session = self.events, self.tree.root
        invariants.check_numbering(events)
        invariants.check_calls(events)
        invariants.check_drafts(events)
        invariants.check_pauses(events)
        assert invariants.check_turns(events) == [turn.id for turn in session.open_turns]
        assert invariants.check_states(events) == session.state

    @invariant()
    def the_state_agrees_with_the_pending_lists(self):
        shown = views.summary_of(self.tree.root)
        if shown.pause_requested and not self.calling():
            assert shown.state == v1.AGENT_STATE_PAUSED
        elif shown.pending_tool_calls:
            assert shown.state == v1.AGENT_STATE_WAITING_TOOL
        elif shown.pending_approvals:
            assert shown.state == v1.AGENT_STATE_WAITING_APPROVAL
        else:
            assert invariants.GROUP_OF[shown.state] != "NeedsCaller"

    @invariant()
    def a_provider_would_take_the_history(self):
        if self.calling():
            invariants.check_history(self.tree.sessions[SESSION].history.messages)

    @invariant()
    def the_stored_bytes_give_the_same_state(self):
        assert everything_in(self.tree) == everything_in(self.replayed)

    def teardown(self):
        """Given a model that answers, time, and someone to resume, every admitted turn ends."""
        if not self.stored:
            return
        for _ in range(8 * len(self.tree.root.open_turns)):
            self.let_time_pass("able", 86_401)
            self.change("able", control.resume)
            if self.calling():
                self.a_provider_would_take_the_history()
                self.reply("able", "done", [])
        self.the_log_keeps_the_contract()
        admitted = {event.turn_id for event in self.events if event.HasField("user_message")}
        finished = [each.result.turn_id for each in of_kind(self.events, "turn_finished")]
        assert sorted(finished) == sorted(admitted)


TestRandomCommands = Session.TestCase
TestRandomCommands.settings = settings(max_examples=200, stateful_step_count=40)
