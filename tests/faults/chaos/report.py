"""What a fault run did, in numbers, and its verdict."""

from collections import Counter
from dataclasses import dataclass, field

from tests.faults.chaos.checker import CHECKS, breaches, subagents
from tests.support.calls import kind
from turnkeep import v1

LINES_SHOWN = 10
IN_VERDICT = ("faults", "turns of kept sessions", "tool runs")
UNCHECKED = "each part ran to its end, and was checked"


def outcomes(evidence):
    counts = Counter()
    for log in evidence.logs.values():
        for event in (record.event for record in log if kind(record.event) == "turn_finished"):
            result = event.turn_finished.result
            name = v1.AgentState.Name(result.state).removeprefix("AGENT_STATE_")
            if reason := result.error.reason:
                name += f" ({v1.ErrorReason.Name(reason).removeprefix('ERROR_REASON_')})"
            counts[name.lower()] += 1
    return counts


def call_outcomes(evidence):
    results = (
        record.event.tool_finished.result for log in evidence.logs.values() for record in log
    )
    return Counter(
        v1.ToolOutcome.Name(result.outcome).removeprefix("TOOL_OUTCOME_").lower().replace("_", " ")
        for result in results
        if result.tool_call_id and not result.origin_session_id
    )


def parked_calls(evidence):
    changes = (record.event.state_changed for log in evidence.logs.values() for record in log)
    return Counter(each.wait_reason for each in changes if each.HasField("retry_time"))


def discarded_drafts(evidence):
    events = (record.event for log in evidence.logs.values() for record in log)
    reasons = [each.draft_discarded.reason for each in events if kind(each) == "draft_discarded"]
    return Counter(
        "server lost" if reason.startswith("the server") else "model retried" for reason in reasons
    )


def _tallies(evidence):
    diaries, webhooks = evidence.diaries, evidence.webhooks
    return {
        "faults": evidence.faults,
        "calls": evidence.calls,
        "retries": evidence.retries,
        "streams": evidence.streams,
        "sessions": Counter("released" if each.released else "kept" for each in diaries),
        "messages": Counter(
            acknowledged=sum(len(diary.acknowledged) for diary in diaries),
            refused=sum(len(diary.refused) for diary in diaries),
        ),
        "turns of kept sessions": outcomes(evidence),
        "drafts discarded": discarded_drafts(evidence),
        "model calls parked": parked_calls(evidence),
        "subagents of kept sessions": len(subagents(evidence)),
        "tool runs": Counter(effect.tool for effect in evidence.effects),
        "calls of kept sessions": call_outcomes(evidence),
        "times fired": Counter({k: len(v.turns) for k, v in evidence.timetables.items()}),
        "delayed turns": sum(len(diary.delayed) for diary in diaries),
        "events in the feed": max(map(len, evidence.feeds), default=0),
        "webhooks taken": Counter(
            first=len(set(webhooks)), repeated=len(webhooks) - len(set(webhooks))
        ),
    }


@dataclass
class Outcome:
    """Of one part, or of several added up."""

    tallies: dict[str, Counter | int] = field(default_factory=dict)
    breaches: dict[str, list[str]] = field(default_factory=dict)

    @classmethod
    def of(cls, evidence):
        return cls(_tallies(evidence), breaches(evidence))

    @classmethod
    def of_failure(cls, why):
        return cls(breaches={UNCHECKED: [why]})

    def __add__(self, other):
        return Outcome(_sum(self.tallies, other.tallies), _sum(self.breaches, other.breaches))

    def verdict(self):
        """What work was done and whether all held, in one line unless something broke."""
        done = [f"{self.tallies[t].total():,} {t}" for t in IN_VERDICT if t in self.tallies]
        heading = ", ".join(["BROKEN" if self.breaches else "all kept", *done])
        return "\n".join([heading, *self._checks(self.breaches)])

    def report(self):
        lines = [_tally(title, counts) for title, counts in self.tallies.items()]
        checked = CHECKS if self.tallies else {}
        return "\n".join([*lines, *self._checks(checked | self.breaches)])

    def _checks(self, titles):
        for title in titles:
            found = self.breaches.get(title, [])
            yield f"BROKEN {len(found):,} times: {title}" if found else f"kept: {title}"
            yield from (f"    {line}" for line in found[:LINES_SHOWN])


def _sum(these, those):
    return these | those | {key: these[key] + those[key] for key in these if key in those}


def _tally(title, counts):
    if isinstance(counts, int):
        return f"{title}: {counts:,}"
    parts = ", ".join(f"{count:,} {name}" for name, count in counts.most_common())
    return f"{title}: {counts.total():,} ({parts})"
