"""What a fault run did, in numbers, and its verdict."""

from collections import Counter

from tests.faults.chaos.checker import CHECKS, subagents
from tests.support.calls import kind
from turnkeep import v1

LINES_SHOWN = 10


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


def report(evidence, breaches):
    diaries = evidence.diaries
    messages = Counter(
        acknowledged=sum(len(diary.acknowledged) for diary in diaries),
        refused=sum(len(diary.refused) for diary in diaries),
    )
    lines = [
        _counts("faults", evidence.faults),
        _counts("calls", evidence.calls),
        f"retries: {evidence.retries:,}",
        _counts("sessions", Counter("released" if each.released else "kept" for each in diaries)),
        _counts("messages", messages),
        _counts("turns of kept sessions", outcomes(evidence)),
        _counts("drafts discarded", discarded_drafts(evidence)),
        _counts("model calls parked", parked_calls(evidence)),
        f"subagents of kept sessions: {len(subagents(evidence)):,}",
        _counts("tool runs", Counter(effect.tool for effect in evidence.effects)),
        _counts("calls of kept sessions", call_outcomes(evidence)),
        _counts("times fired", Counter({k: len(v.turns) for k, v in evidence.timetables.items()})),
        f"delayed turns: {sum(len(diary.delayed) for diary in diaries):,}",
        f"events in the feed: {max(map(len, evidence.feeds), default=0):,}",
        f"webhooks taken: {len(evidence.webhooks):,}, of them repeats: "
        f"{len(evidence.webhooks) - len(set(evidence.webhooks)):,}",
    ]
    for title in CHECKS:
        found = breaches.get(title, [])
        lines.append(f"BROKEN {len(found):,} times: {title}" if found else f"kept: {title}")
        lines += [f"    {line}" for line in found[:LINES_SHOWN]]
    return "\n".join(lines)


def _counts(title, counts):
    parts = ", ".join(f"{count:,} {name}" for name, count in counts.most_common())
    return f"{title}: {counts.total():,} ({parts})"
