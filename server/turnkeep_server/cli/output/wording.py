"""Names, times and amounts, as people read them."""

from collections import Counter
from collections.abc import Iterable

from google.protobuf.timestamp_pb2 import Timestamp

from turnkeep import v1


def state_name(state: v1.AgentState.ValueType) -> str:
    if state not in v1.AgentState.values():  # From a newer server.
        return f"state {state}"
    return v1.AgentState.Name(state).removeprefix("AGENT_STATE_").lower()


def reason_name(reason: v1.ErrorReason.ValueType) -> str:
    if reason not in v1.ErrorReason.values():
        return f"reason {reason}"
    return v1.ErrorReason.Name(reason).removeprefix("ERROR_REASON_").lower() if reason else ""


def priority(name: str | None) -> v1.Priority.ValueType:
    return v1.Priority.Value(f"PRIORITY_{name.upper()}") if name else v1.PRIORITY_UNSPECIFIED


def wait(view: v1.Session | v1.StateChanged) -> str:
    """Why nothing is happening, and until when if that is known. Empty if nothing waits."""
    until = moment(view.retry_time)
    return f"{view.wait_reason} until {until}" if until else view.wait_reason


def sources(citations: Iterable[v1.Citation]) -> list[str]:
    """A line for each page, however often it is cited."""
    titles = {each.url: each.title for each in citations}
    return [f"{n}. {url} {titles[url]}".rstrip() for n, url in enumerate(titles, 1)]


def session_state(session: v1.Session) -> str:
    notes = [wait(session)] if session.wait_reason else []
    if session.pause_requested and session.state != v1.AGENT_STATE_PAUSED:
        notes.append("pausing")
    if session.queued_turns:
        notes.append(f"{session.queued_turns} queued")
    if session.background_calls:
        notes.append(f"{session.background_calls} in the background")
    if session.delayed_turns:
        notes.append(f"{len(session.delayed_turns)} delayed")
    return state_name(session.state) + (f" ({', '.join(notes)})" if notes else "")


def origin(source: v1.MessageOrigin.ValueType) -> str:
    if source not in v1.MessageOrigin.values():
        return f"origin {source}"
    return {
        v1.MESSAGE_ORIGIN_SCHEDULE: "schedule",
        v1.MESSAGE_ORIGIN_FOLLOW_UP: "follow-up",
        v1.MESSAGE_ORIGIN_PEER: "peer",
        v1.MESSAGE_ORIGIN_BACKGROUND_RESULT: "background result",
    }.get(source, "user")


def delayed(turn: v1.DelayedTurn) -> str:
    return f"{turn.turn_id} at {moment(turn.start_time)} ({origin(turn.origin)})"


def moment(time: Timestamp) -> str:
    return time.ToDatetime().strftime("%Y-%m-%d %H:%M:%SZ") if time.seconds else ""


def cost(usage: v1.Usage) -> str:
    if not usage.HasField("cost_micros"):
        return ""
    return f"${usage.cost_micros / 1e6:,.{2 if usage.cost_micros >= 1e6 else 6}f}"


def spent(usage: v1.Usage) -> str:
    tokens = f"{usage.input_tokens:,} tokens in, {usage.output_tokens:,} out"
    return ", ".join(filter(None, [tokens, cost(usage)]))


def tally(counts: Counter[str]) -> str:
    return ", ".join(f"{count:,} {word}" for word, count in counts.most_common())


def outcome(result: v1.ToolResult) -> str:
    """Empty if the tool returned without an error."""
    if result.diverged:
        return " (diverged)"
    return {
        v1.TOOL_OUTCOME_DENIED: " (denied)",
        v1.TOOL_OUTCOME_NOT_RUN: " (not run)",
        v1.TOOL_OUTCOME_UNKNOWN: " (outcome unknown)",
    }.get(result.outcome, " (error)" if result.is_error else "")


def verdict(given: v1.GuardVerdict) -> str:
    """Empty if the guard let it pass unchanged."""
    did = {
        v1.GUARD_OUTCOME_REPLACED: "rewrote",
        v1.GUARD_OUTCOME_ASKED: "asks for approval of",
        v1.GUARD_OUTCOME_BLOCKED: "blocked",
        v1.GUARD_OUTCOME_FAILED: "failed, and so blocked",
    }.get(given.outcome)
    whole = {v1.GUARD_STAGE_INPUT: "the message", v1.GUARD_STAGE_OUTPUT: "the reply"}
    what = given.part or whole.get(given.stage, "a call")
    return f"guard {given.guard} {did} {what}" if did else ""


def backend_activity(event: v1.BackendEvent) -> str:
    """Empty for what only repeats the answer, or is for debugging the CLI."""
    return (
        {
            v1.BACKEND_CHANNEL_TEXT: "note",
            v1.BACKEND_CHANNEL_REASONING: "plan",
            v1.BACKEND_CHANNEL_TOOL: "call",
            v1.BACKEND_CHANNEL_TOOL_RESULT: "result",
            v1.BACKEND_CHANNEL_ERROR: "error",
        }.get(event.channel, "")
        if event.text
        else ""
    )
