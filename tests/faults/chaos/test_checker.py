"""Each check passes on sound evidence, and fails on each kind of damage to it."""

import pytest

from tests.faults.chaos.checker import breaches
from tests.faults.chaos.evidence import Diary, Effect, Evidence, Stream
from turnkeep import v1
from turnkeep_server.stored.v1.record_pb2 import Record

COMPLETED = v1.AGENT_STATE_COMPLETED
CALL = {"id": "call", "name": "charge"}
ASK = {"id": "ask", "name": "agent:helper", "child_session_id": "child"}
REFUND, FETCH = {"id": "refund", "name": "refund"}, {"id": "fetch", "name": "fetch"}
TURN = [
    {"user_message": {"text": "hi"}},
    {"turn_started": {"generation": 1}},
    {"approval_decided": {"call": CALL, "allow": True}},
    {"tool_requested": {"call": CALL}},
    {"assistant_message": {"message_id": "reply", "text": "done"}},
    {"turn_finished": {"result": {"state": COMPLETED, "output": "done"}}},
]


def returned(call):
    result = {"tool_call_id": call["id"], "name": call["name"], "outcome": "TOOL_OUTCOME_RETURNED"}
    return {"tool_finished": {"result": result}}


PARENT = [
    {"user_message": {"text": "delegate"}},
    {"turn_started": {}},
    {"tool_started": {"call": ASK}},
    returned(ASK),
    {"turn_finished": {}},
]
CHILD = [
    {"user_message": {"text": "task"}},
    {"turn_started": {"generation": 2}},
    {"assistant_message": {"message_id": "reply", "text": "done", "tool_calls": [REFUND, FETCH]}},
    {"approval_decided": {"call": REFUND, "allow": True}},
    {"tool_started": {"call": REFUND}},
    {"tool_started": {"call": FETCH}},
    {"tool_started": {"call": FETCH}},
    returned(FETCH),
    returned(REFUND),
    {"turn_finished": {}},
]


class Case:
    def __init__(self):
        self.log = []
        for event in TURN:
            self.append(generation=2 if "assistant_message" in event else 0, **event)
        self.diary = Diary(
            "session",
            acknowledged={"hi": "turn"},
            refused=["no"],
            results=[("turn", COMPLETED, "done")],
            allowed={"call", "refund"},
        )
        self.saw(0, self.log[0].event, delta(0, "do"), delta(2, "ne"), self.log[1].event)
        self.released = Diary("released", released=True)
        self.evidence = Evidence([self.diary, self.released], {"session": self.log})
        self.ran("charge", "deed", "call", "session")

    def ran(self, *effect):
        self.evidence.effects.append(Effect(*effect))

    def append(self, turn_id="turn", generation=0, **body):
        event = v1.Event(sequence=len(self.log) + 1, turn_id=turn_id, **body)
        self.log.append(Record(event=event, generation=generation))

    def saw(self, after, *events):
        self.diary.streams.append(Stream(after, events=[e.SerializeToString() for e in events]))


class Tree(Case):
    """Adds a parent, and its subagent, which is `log`. That ran one tool once and one twice."""

    def __init__(self):
        super().__init__()
        for name, events in (("parent", PARENT), ("child", CHILD)):
            self.log = self.evidence.logs[name] = []
            for event in events:
                self.append(session_id=name, **event)
        self.log[0].origin.parent_session_id = "parent"
        for name in ("refund", "fetch", "fetch"):
            self.ran(name, name, name, "child")
        self.saw_child(self.log[1].event, delta(0, "do"), self.log[2].event)

    def saw_child(self, *events):
        for event in events:
            event.session_id = "child"
        self.saw(0, *(v1.Event(child_event={"event": event}) for event in events))

    def tell(self, outcome):
        self.log[8].event.tool_finished.result.outcome = outcome


class Published(Case):
    """Adds two readers of the feed, and a webhook that took one event twice."""

    def __init__(self):
        super().__init__()
        for record in self.log:
            record.event.session_id = "session"
        self.diary.streams.clear()
        responses = [v1.WatchFeedResponse(event=self.log[index].event) for index in (1, 2, 3, 5)]
        self.evidence.feeds = [responses, responses.copy()]
        self.taken = self.evidence.webhooks = [("session", n, f"id {n}") for n in (2, 3, 4, 2, 6)]


def delta(offset, text):
    return v1.Event(delta=v1.Delta(message_id="reply", offset=offset, text=text))


@pytest.mark.parametrize("sound", [Case, Tree, Published])
def test_sound_evidence_passes(sound):
    assert breaches(sound().evidence) == {}


@pytest.mark.parametrize(
    ("check", "complaint", "damage"),
    [
        (1, "finished 0 times", lambda case: case.log.pop()),
        (1, "finished 2 times", lambda case: case.append(**TURN[-1])),
        (1, "not once in", lambda case: case.diary.acknowledged.update(lost="turn")),
        (1, "not once in", lambda case: case.append(**TURN[0])),
        (1, "is also in", lambda case: case.evidence.logs.update(twin=case.log)),
        (1, "was refused", lambda case: case.append(user_message={"text": "no"})),
        (2, "a gap", lambda case: case.log.pop(2)),
        (2, "differ from the log", lambda case: case.saw(0, case.log[1].event)),
        (2, "differ from the log", lambda case: case.saw(0, v1.Event(sequence=1))),
        (2, "differ from the log", lambda case: case.saw(6, v1.Event(sequence=7))),
        (2, "a hole", lambda case: case.saw(0, delta(2, "ne"))),
        (2, "was shown as", lambda case: case.saw(0, delta(0, "done!"))),
        (2, "was told", lambda case: case.diary.results.append(("turn", COMPLETED, "other"))),
        (3, "wrote after", lambda case: case.append(generation=1, state_changed={})),
        (3, "started while", lambda case: [case.append(turn, turn_started={}) for turn in "ab"]),
        (3, "not the active turn", lambda case: case.append(assistant_message={})),
        (4, "done 2 times", lambda case: case.ran("note", "deed", "b", "released")),
        (4, "no client allowed", lambda case: case.diary.allowed.clear()),
        (4, "before its approval", lambda case: case.log[2].event.approval_decided.Clear()),
        (4, "handed out twice", lambda case: case.append(**TURN[3])),
        (4, "does not hand it out", lambda case: case.log[3].event.tool_requested.Clear()),
        (5, "unanswered", lambda case: case.evidence.invalid_histories.append("unanswered call")),
        (5, "but is stored", lambda case: case.evidence.logs.update(released=[])),
        (5, "no session", lambda case: case.evidence.logs.update({"": case.log[:1]})),
        (5, "Status", lambda case: case.released.signs_of_life.append("Status succeeded")),
    ],
)
def test_damage_is_found(check, complaint, damage):
    damage(case := Case())
    assert_found(case, check, complaint)


@pytest.mark.parametrize(
    ("check", "complaint", "damage"),
    [
        (1, "child: turn finished 0 times", lambda tree: tree.log.pop()),
        (1, "given 2 tasks", lambda tree: tree.append(**CHILD[0])),
        (1, "child is not stored", lambda tree: tree.evidence.logs.pop("child")),
        (1, "settled 2 times", lambda tree: tree.append(**returned(FETCH))),
        (1, "settled 0 times", lambda tree: tree.log[7].event.tool_finished.Clear()),
        (2, "child: its sequences", lambda tree: tree.log.pop(5)),
        (2, "child: after 0", lambda tree: tree.saw_child(tree.log[0].event, tree.log[2].event)),
        (2, "child: after 1", lambda tree: tree.saw_child(v1.Event(sequence=2))),
        (2, "child: the deltas", lambda tree: tree.saw_child(delta(2, "ne"))),
        (3, "wrote after", lambda tree: tree.append(generation=1, state_changed={})),
        (3, "not the active turn", lambda tree: tree.append(tool_started={"call": FETCH})),
        (3, "outlived its call", lambda tree: tree.log[-1].event.time.FromSeconds(1)),
        (4, "refund was done 2", lambda tree: tree.ran("refund", "refund", "refund", "child")),
        (4, "fetch was done 3", lambda tree: tree.ran("fetch", "fetch", "new id", "child")),
        (4, "fetch ran 3 times", lambda tree: tree.ran("fetch", "fetch", "fetch", "child")),
        (4, "no client allowed", lambda tree: tree.diary.allowed.remove("refund")),
        (4, "before its approval", lambda tree: tree.log[3].event.approval_decided.Clear()),
        (4, "handed out twice", lambda tree: tree.append(**CHILD[4])),
        (4, "told that it did not", lambda tree: tree.tell(v1.TOOL_OUTCOME_NOT_RUN)),
        (4, "told that it did not", lambda tree: tree.tell(v1.TOOL_OUTCOME_DENIED)),
        (4, "never ran", lambda tree: tree.evidence.effects.pop(1)),
        (5, "its parent is gone", lambda tree: tree.evidence.logs.pop("parent")),
    ],
)
def test_damage_to_a_subagent_or_its_tools_is_found(check, complaint, damage):
    damage(tree := Tree())
    assert_found(tree, check, complaint)


def assert_found(case, check, complaint):
    found = breaches(case.evidence)
    lines = [line for title in found if title.startswith(f"{check}.") for line in found[title]]
    assert any(complaint in line for line in lines), found


@pytest.mark.parametrize(
    ("damage", "words"),
    [
        (lambda case: case.evidence.feeds[1].pop(), "saw different things"),
        (lambda case: [feed.pop(1) for feed in case.evidence.feeds], "differ from the log"),
        (
            lambda case: [feed.append(feed[-1]) for feed in case.evidence.feeds],
            "differ from the log",
        ),
        (lambda case: case.taken.pop(), "the webhook took [2, 3, 4],"),
        (lambda case: case.taken.pop(0), "the webhook took [3, 4, 2, 6],"),
        (lambda case: case.taken.append(("session", 6, "other")), "under two ids"),
        (lambda case: case.taken.append(("released", 1, "id")), "the feed gave []"),
    ],
)
def test_an_event_that_went_out_wrongly_is_found(damage, words):
    damage(case := Published())
    [lines] = breaches(case.evidence).values()
    assert any(words in line for line in lines), lines
