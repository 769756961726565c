"""Each check passes on sound evidence, and fails on each kind of damage to it."""

import pytest

from tests.chaos.checker import breaches
from tests.chaos.evidence import Diary, Effect, Evidence, Stream
from turnkeep import v1
from turnkeep_server.stored.v1.record_pb2 import Record

COMPLETED = v1.AGENT_STATE_COMPLETED
CALL = {"id": "call"}
TURN = [
    {"user_message": {"text": "hi"}},
    {"turn_started": {"generation": 1}},
    {"approval_decided": {"call": CALL, "allow": True}},
    {"tool_requested": {"call": CALL}},
    {"assistant_message": {"message_id": "reply", "text": "done"}},
    {"turn_finished": {"result": {"state": COMPLETED, "output": "done"}}},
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
            allowed={"call"},
            effects=[Effect("deed", "call", gated=True)],
        )
        self.saw(0, self.log[0].event, delta(0, "do"), delta(2, "ne"), self.log[1].event)
        self.released = Diary("released", released=True)
        self.evidence = Evidence([self.diary, self.released], {"session": self.log})

    def append(self, turn_id="turn", generation=0, **body):
        event = v1.Event(sequence=len(self.log) + 1, turn_id=turn_id, **body)
        self.log.append(Record(event=event, generation=generation))

    def saw(self, after, *events):
        self.diary.streams.append(Stream(after, events=[e.SerializeToString() for e in events]))


def delta(offset, text):
    return v1.Event(delta=v1.Delta(message_id="reply", offset=offset, text=text))


def test_sound_evidence_passes():
    assert breaches(Case().evidence) == {}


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
        (4, "done 2 times", lambda case: case.released.effects.append(Effect("deed", "b", False))),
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
    found = breaches(case.evidence)
    lines = [line for title in found if title.startswith(f"{check}.") for line in found[title]]
    assert any(complaint in line for line in lines), found
