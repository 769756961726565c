"""The published rules for one session, restated with none of the server's code."""

from dataclasses import dataclass, field


@dataclass
class Turn:
    id: str
    generation: int
    calling: bool = False
    paused: bool = False
    may_step: bool = False
    steered: bool = False
    calls: dict = field(default_factory=dict)  # By id: free, gated, asking or out.


class ExpectedSession:
    def __init__(self, step_mode):
        self.step_mode = step_mode
        self.turns = []  # The first is active.
        self.endings = []
        self.last_state = "IDLE"
        self.stopped = False
        self.model_calls = 0
        self.generation = 0
        self.aborted = set()

    @property
    def active(self):
        return self.turns[0] if self.turns else None

    @property
    def state(self):
        if not self.active:
            return "STOPPED" if self.stopped else self.last_state
        if self.active.calling:
            return "RUNNING"
        if self.active.paused:
            return "PAUSED"
        return "WAITING_TOOL" if self.pending("out") else "WAITING_APPROVAL"

    def pending(self, phase):
        calls = self.active.calls if self.active else {}
        return [call_id for call_id in calls if calls[call_id] == phase]

    def displaced_by(self, generation):
        return [turn for turn in self.turns if 0 < turn.generation < generation]

    def refusal(self, on_busy, generation):
        if self.stopped:
            return "FAILED_PRECONDITION", "SESSION_STOPPED"
        if generation in self.aborted:
            return "ABORTED", "ATTEMPT_ABORTED"
        if 0 < generation < self.generation:
            return "ABORTED", "ATTEMPT_STALE"
        if on_busy == "REJECT" and self.turns != self.displaced_by(generation):
            return "ABORTED", "SESSION_BUSY"
        return None

    def admit(self, turn_id, on_busy, generation):
        active = self.active
        self.generation = max(self.generation, generation)
        self.end(self.displaced_by(generation), "INTERRUPTED")
        if active in self.turns and on_busy == "STEER":
            assert turn_id == active.id
            active.steered = True
            return
        if active in self.turns and on_busy == "INTERRUPT":
            self.end([active], "INTERRUPTED")
        self.turns.append(Turn(turn_id, generation))

    def end(self, turns, state):
        for turn in list(turns):
            self.turns.remove(turn)
            self.endings.append((turn.id, state))
            self.last_state = state

    def advance(self):
        turn = self.active
        if turn is None or turn.calling or turn.paused:
            return
        if turn.calls:
            onward = {"free": "out", "gated": "asking"}
            turn.calls = {key: onward.get(phase, phase) for key, phase in turn.calls.items()}
        elif self.step_mode and not turn.may_step:
            turn.paused = True
        else:
            turn.calling, turn.steered, turn.may_step = True, False, False
            self.model_calls += 1
