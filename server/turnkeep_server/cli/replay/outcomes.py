"""What a turn came to, and how its replay compares. A user's Python check is given these."""

from dataclasses import dataclass, field
from typing import Any, Literal

COMPLETED = "completed"

Verdict = Literal["passed", "regressed", "error", "skipped"]


@dataclass
class Call:
    tool: str
    arguments: Any  # As parsed. None for a saved call that takes any, and text if it is not JSON.
    result: str = ""
    is_error: bool = False
    diverged: bool = False


@dataclass
class Outcome:
    """The figures are those of the agent's own model calls, since a replay makes no others."""

    answer: str | None = None
    calls: list[Call] = field(default_factory=list)
    ending: str = COMPLETED
    model: str = ""
    agent_version: str = ""
    input_tokens: int | None = None
    output_tokens: int | None = None
    cost_micros: int | None = None  # None if any call was unpriced.
    model_seconds: float | None = None
    session_id: str = ""
    turn_id: str = ""


@dataclass
class Finding:
    check: str
    passed: bool | None  # None if the check could not be made.
    detail: str = ""
    judged_by: str = ""  # The model, if this is a model's judgement.


@dataclass
class Comparison:
    name: str
    message: str
    old: Outcome
    new: Outcome | None = None
    findings: list[Finding] = field(default_factory=list)
    judgements: list[Outcome] = field(default_factory=list)  # The judge's own turns.
    skipped: str = ""  # Why it cannot be replayed.
    error: str = ""  # Why the replay did not come to an end of its own.

    @property
    def verdict(self) -> Verdict:
        if self.skipped:
            return "skipped"
        if any(each.passed is False for each in self.findings):
            return "regressed"
        return "error" if self.error or not all(f.passed for f in self.findings) else "passed"
