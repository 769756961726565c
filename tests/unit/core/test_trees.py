"""Drives a tree of subagents, server tools and workers with random commands and faults."""

import copy
import dataclasses
import itertools
import json
from collections import Counter, defaultdict
from fnmatch import fnmatchcase

from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, invariant, precondition, rule

from tests.support import invariants
from tests.support.calls import kind, of_kind
from turnkeep import v1
from turnkeep_server.base import limits
from turnkeep_server.base.errors import Refusal
from turnkeep_server.core.log import views
from turnkeep_server.core.log.branches import Branch, lineage
from turnkeep_server.core.log.conversation.replies import ProviderWait, Reply, RequestedCall
from turnkeep_server.core.log.records import parse_record
from turnkeep_server.core.log.state import active_turns
from turnkeep_server.core.log.tree import Tree
from turnkeep_server.core.rules import admission, progress, work, workers
from turnkeep_server.core.rules.change import Change, Circumstances, Heartbeats
from turnkeep_server.core.rules.commands import answers, control
from turnkeep_server.core.rules.configs.agents import Agents, NamedAgent
from turnkeep_server.stored.v1.record_pb2 import Origin

ROOT = "ses_1"
AGENT = v1.AgentConfig(
    tools=["agent:a", "agent:frugal", "run", "run_again", "gated"],
    client_tools=[
        v1.ToolSpec(name="client"),
        v1.ToolSpec(name="job", queue="q"),
        v1.ToolSpec(name="job_again", queue="q", idempotent=True),
        v1.ToolSpec(name="job_sticky", queue="q", sticky=True),
    ],
)
FRUGAL = v1.AgentConfig(
    tools=AGENT.tools,
    client_tools=AGENT.client_tools,
    budget={"max_total_tokens": 12, "max_model_calls": 5, "max_duration": {"seconds": 40}},
)
NAMED = {"a": NamedAgent(AGENT), "frugal": NamedAgent(FRUGAL)}
AGENTS = Agents("some:model", NAMED, "a", ["gated"], ["run_again"])
NAMES = ["agent:a"] * 2 + [*AGENT.tools, *(tool.name for tool in AGENT.client_tools)]

configs = st.builds(
    v1.AgentConfig,
    require_approval=st.sampled_from([[], [], ["job*", "client"], ["*"]]),
    budget=st.sampled_from(
        [None] * 4
        + [{"max_total_tokens": 20}, {"max_subagent_calls": 2}, {"max_duration": {"seconds": 50}}]
    ),
)
wishes = st.lists(st.tuples(st.sampled_from(NAMES), st.sampled_from("xy")), max_size=3)
# A server that has room, one that is draining, one that does not hold the lease, and one that
# takes the lease from a holder which does not answer.
seats = st.sampled_from(["able", "able", "able", "unable", "elsewhere", "revoking"])
holders = st.sampled_from(["able", "able", "able", "unable"])
picks = st.integers(0, 5)


def everything_in(tree):
    return {
        session_id: (
            folded.state,
            vars(folded.ledger),
            [dataclasses.astuple(message) for message in folded.history.messages],
        )
        for session_id, folded in tree.sessions.items()
    }


def own(events):
    """Without the copies of subagents' events."""

    def is_own(event):
        body = getattr(event, kind(event))
        subject = getattr(body, "call", None) or getattr(body, "result", None)
        return not getattr(subject, "origin_session_id", "")

    return list(filter(is_own, events))


def check_runs(events, root_gates):
    """No call runs twice by accident, or before it is allowed, and each has one honest result."""
    unsettled, allowed, starts = {}, set(), Counter()
    for event in events:
        body = getattr(event, kind(event))
        match kind(event):
            case "assistant_message":
                unsettled |= {call.id: call.name for call in body.tool_calls}
            case "approval_decided" if body.allow:
                allowed.add(body.call.id)
            case "tool_started" | "tool_requested" | "tool_queued":
                name = unsettled[body.call.id]
                gates = ("gated", *root_gates)
                if any(fnmatchcase(name, gate) for gate in gates):
                    assert body.call.id in allowed
                starts[body.call.id] += kind(event) != "tool_queued"
                assert starts[body.call.id] <= 1 or name.endswith("_again")
            case "tool_finished":
                call_id, outcome = body.result.tool_call_id, body.result.outcome
                del unsettled[call_id]
                may_have_run = outcome in (v1.TOOL_OUTCOME_RETURNED, v1.TOOL_OUTCOME_UNKNOWN)
                assert may_have_run == bool(starts[call_id])
            case "iteration_finished":
                assert not unsettled


class WalksEverything(Change):
    """Keeps no sums and finds no branch quiet, so it shows what skipping one must not alter."""

    def branch(self, session_id):
        session = self.session(session_id)
        turns = [turn for _, turn in active_turns(session, self.session)]
        return Branch(
            quiet_until=0,
            in_flight=len(work.in_flight(session, self.session)),
            tokens=sum(turn.tokens.input + turn.tokens.output for turn in turns),
            model_calls=sum(turn.iteration + turn.subagents_model_calls for turn in turns),
            subagent_calls=sum(turn.subagent_calls for turn in turns),
        )


def all_that_follows(change):
    branch = dataclasses.replace(change.branch(ROOT), quiet_until=0)
    return (
        {each: edit.encoded for each, edit in change.edits.items() if edit.encoded},
        change.wants_to_run,
        branch,
        workers.queued_calls(change),
        work.next_deadline(change, change.circumstances),
    )


class Trees(RuleBasedStateMachine):
    def __init__(self):
        super().__init__()
        self.tree, self.replayed, self.logs = Tree(ROOT), Tree(ROOT), defaultdict(list)
        self.now, self.numbers = 10**15, itertools.count()
        self.shown, self.tokens = [], []  # The latest first.

    def in_flight(self, sort=object):
        found = work.in_flight(self.tree.root, self.tree.session) if self.logs else []
        return [each for each in found if isinstance(each, sort)]

    def on_offer(self):
        queued = workers.queued_calls(self.tree) if self.logs else []
        return [each for each in queued if not each.taken]

    def change(self, seat, decide):
        """As the engine does it. Returns what was decided, or None for a refusal."""
        busy = bool(self.in_flight())
        holds = busy and seat in ("able", "unable")
        circumstances = Circumstances(
            now=self.now,
            agents=AGENTS,
            generation=1,
            can_run=seat == "able",
            leased_elsewhere=busy and seat == "elsewhere",
            draft=lambda *_: ("so far", "") if holds else None,
            holds_lease=holds,
            heartbeats=Heartbeats(read_time=self.now),
        )
        change = Change(self.tree, circumstances)
        try:
            outcome = decide(change, change.root)
        except Refusal:
            return None
        progress.advance(change, change.root)
        plain = WalksEverything(self.tree, circumstances)
        decide(plain, plain.root)
        progress.advance(plain, plain.root)
        assert all_that_follows(change) == all_that_follows(plain)
        change.adopt()
        for session_id, edit in change.edits.items():
            for data in edit.encoded:
                record = parse_record(data, session_id, len(self.logs[session_id]) + 1)
                self.logs[session_id].append(event := copy.deepcopy(record.event))
                self.replayed.replay(record)
                if session_id == ROOT and kind(event) in ("tool_requested", "approval_requested"):
                    self.shown.insert(0, getattr(event, kind(event)).call.id)

        root = self.tree.root
        deadline = work.next_deadline(self.tree, circumstances)
        goes_on = self.in_flight() or change.wants_to_run or deadline
        assert goes_on or not root.open_turns or root.state == v1.AGENT_STATE_PAUSED
        # An alarm that is due and changes nothing would ring for ever.
        assert circumstances.leased_elsewhere or deadline is None or deadline > self.now
        return outcome

    @initialize(config=configs)
    def create(self, config):
        self.gates, origin = config.require_approval, Origin(owner="default", config=config)
        self.change("able", lambda *where: admission.create_session(*where, origin))

    @rule(seat=seats, on_busy=st.sampled_from(v1.OnBusy.values()))
    def send(self, seat, on_busy):
        message = admission.Incoming(f"turn_{next(self.numbers):016}", "hi", on_busy=on_busy)
        self.change(seat, lambda *where: admission.admit(*where, message))

    @precondition(lambda self: self.logs and not self.tree.root.open_turns)
    @rule(
        levels=st.lists(wishes, min_size=2, max_size=3),
        then=st.sampled_from(["", "pause", "crash", "interrupt"]),
    )
    def grow_a_tree(self, levels, then):
        """A short cut to the states with the most going on, which chance seldom reaches."""
        self.send("able", v1.ON_BUSY_QUEUE)
        for wish in levels:
            if self.in_flight(work.ModelCall):
                self.reply("able", 0, [("agent:a", "x"), *wish])
        if then == "crash":
            self.recover("able", 1)
        elif then:
            self.control("able", then)

    @precondition(lambda self: self.in_flight(work.ModelCall))
    @rule(seat=holders, pick=picks, wish=st.just([]) | wishes | st.none())
    def reply(self, seat, pick, wish):
        """With no wish, the model fails."""
        items = self.in_flight(work.ModelCall)
        session_id = items[pick % len(items)].session_id
        invariants.check_history(self.tree.sessions[session_id].history.messages)
        message_id = self.tree.session(session_id).active.message_id
        if wish is None:
            report, what = work.model_failed, v1.AgentError(reason=v1.ERROR_REASON_INTERNAL)
        else:
            calls = [
                RequestedCall(name, json.dumps({"task": "do", "conversation": conversation}))
                for name, conversation in wish
            ]
            usage = v1.Usage(input_tokens=3)
            report, what = work.model_replied, Reply("some:model", "ok", "", calls, usage=usage)
        self.change(seat, lambda it, _: report(it, it.session(session_id), message_id, what))

    @precondition(lambda self: self.in_flight(work.ModelCall))
    @rule(seat=holders, pick=picks)
    def meet_an_outage(self, seat, pick):
        items = self.in_flight(work.ModelCall)
        session_id = items[pick % len(items)].session_id
        error = v1.AgentError(reason=v1.ERROR_REASON_PROVIDER_RATE_LIMITED)
        about = (self.tree.session(session_id).active.message_id, error, ProviderWait(20), False)
        self.change(seat, lambda it, _: work.model_must_wait(it, it.session(session_id), *about))

    @precondition(lambda self: self.in_flight(work.ToolRun))
    @rule(seat=holders, pick=picks)
    def return_from_a_tool(self, seat, pick):
        items = self.in_flight(work.ToolRun)
        item = items[pick % len(items)]
        self.change(seat, lambda change, _: work.tool_returned(change, item, v1.ToolResult()))

    @precondition(on_offer)
    @rule(seat=seats, pick=picks, worker=st.sampled_from(["", "one", "two"]))
    def take(self, seat, pick, worker):
        offered = self.on_offer()
        queued, secret = offered[pick % len(offered)], f"secret {next(self.numbers)}"
        taken = self.change(
            seat,
            lambda change, _: workers.take(
                change, change.session(queued.session_id), queued.call_id, worker, secret
            ),
        )
        assert bool(taken) == (queued.worker_id in ("", worker, worker and "*"))
        if taken:
            self.tokens.insert(0, (queued, secret))

    @precondition(lambda self: self.tokens)
    @rule(seat=seats, pick=picks)
    def respond(self, seat, pick):
        queued, secret = self.tokens[pick % len(self.tokens)]
        result = v1.ToolResult(tool_call_id=queued.call_id, content="ok")
        self.change(
            seat, lambda it, _: answers.respond(it, it.session(queued.session_id), secret, result)
        )

    @precondition(lambda self: self.shown)
    @rule(seat=seats, pick=picks, answer=st.sampled_from(["allow", "allow", "deny", "result"]))
    def answer(self, seat, pick, answer):
        call_id = self.shown[pick % len(self.shown)]
        if answer == "result":
            results = [v1.ToolResult(tool_call_id=call_id)]
            self.change(seat, lambda *where: answers.submit_results(*where, results))
        else:
            decision = v1.ApprovalDecided(allow=answer == "allow")
            self.change(seat, lambda *where: answers.confirm(*where, call_id, decision, ""))

    @precondition(in_flight)
    @rule(seat=holders, crashes=st.sampled_from([0, 1, 1, limits.FATAL_CRASHES]))
    def recover(self, seat, crashes):
        self.change(seat, lambda change, _: work.recover(change, crashes))

    @rule(
        seat=seats, command=st.sampled_from(["pause", "resume"] * 4 + ["interrupt"] * 2 + ["stop"])
    )
    def control(self, seat, command):
        arguments = ("", "why") if command == "interrupt" else ()
        self.change(seat, lambda *where: getattr(control, command)(*where, *arguments))

    @rule(seat=seats, seconds=st.sampled_from([0, 5, 31, 601, 86_401]))
    def let_time_pass(self, seat, seconds):
        self.now += seconds * limits.SECOND
        self.change(seat, lambda *_: None)

    @invariant()
    def the_root_answers_for_its_subagents(self):
        root = self.tree.root
        reached = {session.id for session, _ in active_turns(root, self.tree.session)}
        assert reached == {each for each in self.logs if self.tree.session(each).active}
        summaries = [views.summary_of(self.tree.session(each)) for each in reached]
        shown = views.summary_of(root)
        for name in ("pending_tool_calls", "pending_approvals"):
            calls = [call for each in summaries for call in getattr(each, name)]
            expected = [call.id for call in calls if not call.origin_session_id]
            assert sorted(call.id for call in getattr(shown, name)) == sorted(expected)
        if shown.state == v1.AGENT_STATE_PAUSED:
            assert not self.in_flight() and not self.on_offer()
        if root.active and not root.active.ending:
            assert {each.pause_requested for each in summaries} == {shown.pause_requested}

    @invariant()
    def what_the_tree_keeps_is_what_its_sessions_add_up_to(self):
        sessions = self.tree.sessions
        assert all(self.tree.branch(each) == self.replayed.branch(each) for each in sessions)
        assert self.tree.events == sum(each.state.sequence for each in sessions.values())
        assert self.tree.characters == sum(each.history.characters for each in sessions.values())
        by_session = [item for each in sessions.values() for item in work.of_session(each.state)]
        assert Counter(by_session) == Counter(self.in_flight())

    def teardown(self):
        """Given answers, time, and someone to resume, every turn ends, though workers are lost."""
        if not self.logs:
            return
        for _ in range(500):
            if not self.tree.root.open_turns:
                break
            if self.in_flight(work.ModelCall):
                self.reply("able", 0, [])
            elif self.in_flight():
                self.return_from_a_tool("able", 0)
            elif offered := self.on_offer():
                self.take("able", 0, offered[0].worker_id.replace("*", "one"))
            else:
                self.control("able", "resume")
                self.let_time_pass("able", 86_401)
        for session_id, events in self.logs.items():
            invariants.check_numbering(events)
            invariants.check_drafts(events)
            assert invariants.check_turns(events) == []
            assert invariants.check_states(events) == self.tree.session(session_id).state
            check_runs(own(events), self.gates)
        replies = [of_kind(events, "assistant_message") for events in self.logs.values()]
        used = sum(reply.usage.input_tokens for each in replies for reply in each)
        assert self.tree.root.tokens.input == used
        assert everything_in(self.tree) == everything_in(self.replayed)


TestTrees = Trees.TestCase
TestTrees.settings = settings(max_examples=50, stateful_step_count=40)


@settings(max_examples=60)
@given(st.randoms(use_true_random=True))
def test_busy_trees_keep_the_contract(random):
    """Hypothesis favours short, plain runs. These are even-handed, and end few turns early."""
    trees = Trees()
    trees.create(v1.AgentConfig(require_approval=random.choice([[], [], ["job*", "client"]])))
    for _ in range(60):
        holder, pick = random.choice(["able"] * 5 + ["unable"]), random.randrange(6)
        seat = random.choice([holder, "elsewhere"])
        wish = [(random.choice(NAMES), random.choice("xy")) for _ in range(random.randrange(4))]
        moves = [
            (not trees.tree.root.open_turns, trees.send, seat, v1.ON_BUSY_QUEUE),
            *[(trees.in_flight(work.ModelCall), trees.reply, holder, pick, wish)] * 3,
            (trees.in_flight(work.ToolRun), trees.return_from_a_tool, holder, pick),
            (trees.in_flight(work.ModelCall), trees.meet_an_outage, holder, pick),
            (trees.in_flight(), trees.recover, holder, 0),
            *[(trees.on_offer(), trees.take, seat, pick, random.choice(["one", "two"]))] * 3,
            (trees.tokens, trees.respond, seat, pick),
            (trees.shown, trees.answer, seat, pick % 2, random.choice(["allow", "result"])),
            (True, trees.let_time_pass, seat, random.choice([5, 31, 31, 601])),
            (True, trees.control, seat, random.choice(["resume"] * 8 + ["pause", "interrupt"])),
        ]
        _, move, *arguments = random.choice([each for each in moves if each[0]])
        move(*arguments)
        trees.the_root_answers_for_its_subagents()
        trees.what_the_tree_keeps_is_what_its_sessions_add_up_to()
    trees.teardown()


def test_a_model_that_keeps_calling_a_tool_that_kills_the_server_is_stopped():
    trees = Trees()
    trees.create(v1.AgentConfig())
    trees.send("able", v1.ON_BUSY_QUEUE)
    for _ in range(limits.FATAL_CRASHES):
        trees.reply("able", 0, [("run", "x"), ("run", "y")])
        trees.recover("able", 1)
    assert trees.tree.root.last_result.error.reason == v1.ERROR_REASON_RECOVERY_EXHAUSTED


def test_a_subagents_reply_visits_only_the_sessions_above_it():
    trees = Trees()
    trees.create(v1.AgentConfig())
    trees.send("able", v1.ON_BUSY_QUEUE)
    for pick in (0, 2, 1, 0):  # The root, and then each of its three subagents.
        trees.reply("able", pick, [("agent:a", each) for each in "xyz"])
    leaf = trees.in_flight()[0].session_id

    def reply(change, _):
        session = change.session(leaf)
        work.model_replied(change, session, session.active.message_id, Reply("some:model", "ok"))
        return change

    assert len(trees.in_flight()) == 9
    change = trees.change("able", reply)
    assert set(change.edits) == set(lineage(leaf, trees.tree)) and len(change.edits) == 3
