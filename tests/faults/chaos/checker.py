"""The guarantees. Each check yields a line for each breach that the evidence shows."""

from collections import Counter, defaultdict

from tests.faults.chaos.agents import GATED, IDEMPOTENT, WITHOUT_EFFECT
from tests.faults.chaos.evidence import Stream
from tests.faults.chaos.time_checks import (
    calls_led_on_once,
    delayed_turns_came_once,
    questions_answered_once,
    schedules_fired_once,
)
from tests.support.calls import kind
from tests.support.webhooks import published
from turnkeep import v1

NEVER_RAN = (v1.TOOL_OUTCOME_DENIED, v1.TOOL_OUTCOME_NOT_RUN)
SAME_TEXT = (v1.MESSAGE_ORIGIN_SCHEDULE, v1.MESSAGE_ORIGIN_BACKGROUND_RESULT)


def turns_end_once(evidence):
    for diary, log in _kept(evidence):
        messages = defaultdict(list)
        for event in _events(log, "user_message"):
            messages[event.user_message.text].append(event.turn_id)
        for text, turn_id in diary.acknowledged.items():
            if messages[text] != [turn_id]:
                yield f"{diary.session_id}: {text!r} is in {messages[text]}, not once in {turn_id}"
        for text in diary.refused:
            if messages[text]:
                yield f"{diary.session_id}: {text!r} was refused, but is in the log"
    sessions_of = defaultdict(set)
    for session_id, log in evidence.logs.items():
        endings = Counter(event.turn_id for event in _events(log, "turn_finished"))
        for event in _events(log, "user_message"):
            if event.user_message.origin not in SAME_TEXT:
                sessions_of[event.user_message.text].add(session_id)
            if (count := endings[event.turn_id]) != 1:
                yield f"{session_id}: {event.turn_id} finished {count} times"
    for text, sessions in sessions_of.items():
        if len(sessions) > 1:
            first, *others = sorted(sessions)
            yield f"{first}: {text!r} is also in {others}"
    for child, parent in subagents(evidence).items():
        starts = _events(evidence.logs.get(parent, []), "tool_started")
        calls = sum(event.tool_started.call.child_session_id == child for event in starts)
        if (tasks := len(_events(evidence.logs[child], "user_message"))) != calls:
            yield f"{child}: it was called {calls} times, but was given {tasks} tasks"
    for session_id, log in evidence.logs.items():
        settled = Counter(result.tool_call_id for result in _results(log))
        for event in _events(log, "assistant_message"):
            for call in event.assistant_message.tool_calls:
                if settled[call.id] != 1:
                    yield f"{session_id}: {call.id} was settled {settled[call.id]} times"
        for event in _events(log, "tool_started"):
            if (child := event.tool_started.call.child_session_id) and child not in evidence.logs:
                yield f"{session_id}: its subagent {child} is not stored"


def clients_saw_the_log(evidence):
    for session_id, log in evidence.logs.items():
        if [record.event.sequence for record in log] != list(range(1, len(log) + 1)):
            yield f"{session_id}: its sequences have a gap"
    for diary, log in _kept(evidence):
        for stream in diary.streams:
            events = [v1.Event.FromString(data) for data in stream.events]
            for breach in (*_stream_breaches(stream, events, log), *_delta_breaches(events, log)):
                yield f"{diary.session_id}: {breach}"
            yield from _child_breaches(events, evidence.logs)
        stored = {
            (event.turn_id, event.turn_finished.result.state, event.turn_finished.result.output)
            for event in _events(log, "turn_finished")
        }
        for result in set(diary.results) - stored:
            yield f"{diary.session_id}: a client was told {result}, which is not stored"


def _stream_breaches(stream, events, log):
    seen = [event for event in events if event.sequence]
    due = [
        record.event
        for record in log
        if record.event.sequence > stream.after and stream.turn_id in ("", record.event.turn_id)
    ]
    if seen != due[: len(seen)]:
        sequences = [event.sequence for event in seen]
        yield f"after {stream.after} a client saw {sequences}, which differ from the log"


def _child_breaches(events, logs):
    """A stream may join each turn of a subagent anywhere. From there on it shows all of it."""
    by_turn = defaultdict(list)
    for event in (each for each in events if kind(each) == "child_event"):
        while kind(event) == "child_event":
            event = event.child_event.event
        by_turn[event.session_id, event.turn_id].append(event)
    for (child, turn_id), seen in by_turn.items():
        log = logs.get(child, [])
        joined = Stream(next((each.sequence - 1 for each in seen if each.sequence), 0), turn_id)
        for breach in (*_stream_breaches(joined, seen, log), *_delta_breaches(seen, log)):
            yield f"{child}: {breach}"


def _delta_breaches(events, log):
    replies = [event.assistant_message for event in _events(log, "assistant_message")]
    texts = {reply.message_id: reply.text.encode() for reply in replies}
    discarded = {event.draft_discarded.message_id for event in _events(log, "draft_discarded")}
    joined = defaultdict(bytes)
    for delta in (event.delta for event in events if kind(event) == "delta"):
        if delta.offset != len(joined[delta.message_id]):
            yield f"the deltas of {delta.message_id} have a hole or a repeat at {delta.offset}"
        joined[delta.message_id] += delta.text.encode()
    for message_id, text in joined.items():
        if message_id not in discarded and not texts.get(message_id, b"").startswith(text):
            yield f"{message_id} was shown as {text}, but stored as {texts.get(message_id)}"


def one_writer_at_a_time(evidence):
    for session_id, log in evidence.logs.items():
        active, newest = None, 0
        for record in log:
            event, where = record.event, f"{session_id} at {record.event.sequence}"
            for generation in filter(None, (record.generation, event.turn_started.generation)):
                if generation < newest:
                    yield f"{where}: generation {generation} wrote after generation {newest}"
                newest = max(newest, generation)
            match kind(event):
                case "turn_started":
                    if active:
                        yield f"{where}: {event.turn_id} started while {active} was active"
                    active = event.turn_id
                case "turn_finished" if event.turn_id == active:
                    active = None
                case "iteration_started" | "assistant_message" | "tool_started" if (
                    event.turn_id != active and not event.tool_started.call.background
                ):
                    yield f"{where}: {event.turn_id} ran while it was not the active turn"
    for child, parent in subagents(evidence).items():
        yield from _overstays(child, evidence.logs[child], evidence.logs.get(parent, []))


def _overstays(child, log, parents_log):
    """A subagent's turn ends no later than the call that it answers."""
    calls = [event.tool_started.call for event in _events(parents_log, "tool_started")]
    calls = [call.id for call in calls if call.child_session_id == child]
    settled = {
        event.tool_finished.result.tool_call_id: event.time.ToNanoseconds()
        for event in _events(parents_log, "tool_finished")
    }
    ended = {event.turn_id: event.time.ToNanoseconds() for event in _events(log, "turn_finished")}
    for call_id, task in zip(calls, _events(log, "user_message"), strict=False):
        if call_id in settled and ended.get(task.turn_id, 0) > settled[call_id]:
            yield f"{child}: {task.turn_id} outlived its call, {call_id}"


def tools_ran_once_and_approved(evidence):
    allowed = set().union(*(diary.allowed for diary in evidence.diaries))
    runs_of = defaultdict(list)
    for effect in evidence.effects:
        runs_of[effect.deed].append(effect)
        if effect.tool in GATED and effect.call_id not in allowed:
            yield f"{effect.session_id}: {effect.call_id} ran, but no client allowed it"
    by_session = defaultdict(Counter)
    for deed, runs in runs_of.items():
        first = runs[0]
        # An idempotent tool may run again, but only under the same id.
        if len(set(runs) if first.tool in IDEMPOTENT else runs) > 1:
            yield f"{first.session_id}: {deed} was done {len(runs)} times"
        by_session[first.session_id].update(effect.call_id for effect in runs)
    for session_id, log in evidence.logs.items():
        for breach in _call_breaches(log, by_session[session_id]):
            yield f"{session_id}: {breach}"


def _call_breaches(log, runs):
    """Holds the log against `runs`: how often each call of this session really ran."""
    allowed, handouts = set(), Counter()
    for event in (record.event for record in log):
        if event.approval_decided.allow:
            allowed.add(event.approval_decided.call.id)
        elif kind(event) in ("tool_requested", "tool_started"):
            call = getattr(event, kind(event)).call
            if handouts[call.id] and call.name not in IDEMPOTENT:
                yield f"{call.id} was handed out twice"
            if call.name in GATED and call.id not in allowed:
                yield f"{call.id} was handed out before its approval"
            handouts[call.id] += 1
    for call_id in runs - handouts:
        yield f"{call_id} ran {runs[call_id]} times, but the log does not hand it out as often"
    for result in _results(log):
        call_id = result.tool_call_id
        if runs[call_id] and result.outcome in NEVER_RAN:
            yield f"{call_id} ran, but the model was told that it did not"
        is_own_tool = not result.origin_session_id and result.name not in WITHOUT_EFFECT
        if is_own_tool and result.outcome == v1.TOOL_OUTCOME_RETURNED and not runs[call_id]:
            yield f"{call_id} has a result, but never ran"


def histories_valid_and_releases_final(evidence):
    yield from evidence.invalid_histories
    if "" in evidence.logs:
        yield f"{len(evidence.logs[''])} records belong to no session"
    for child, parent in subagents(evidence).items():
        if parent not in evidence.logs:
            yield f"{child} is stored, but its parent is gone"
    for diary in evidence.diaries:
        if diary.released and diary.session_id in evidence.logs:
            yield f"{diary.session_id} was released, but is stored"
        for sign in diary.signs_of_life:
            yield f"{diary.session_id} was released, but {sign}"


def events_went_out(evidence):
    """A released session has no log, so there the feed and the webhook vouch for each other."""
    if not evidence.feeds:
        return
    first, *others = [[(r.event.session_id, r.event.sequence) for r in f] for f in evidence.feeds]
    if any(other != first for other in others):
        yield "the feed's readers saw different things"
    fed, taken, ids = defaultdict(list), defaultdict(list), {}
    for response in evidence.feeds[0]:
        fed[response.event.session_id].append(response.event)
    for session_id, sequence, delivery_id in evidence.webhooks:
        if (session_id, sequence) not in ids:
            taken[session_id].append(sequence)
        if ids.setdefault((session_id, sequence), delivery_id) != delivery_id:
            yield f"{session_id}: {sequence} was delivered under two ids"
    children = subagents(evidence)
    for session_id in sorted({*evidence.logs, *fed, *taken} - {""}):
        sequences = [event.sequence for event in fed[session_id]]
        if (log := evidence.logs.get(session_id)) is not None:
            due = [] if session_id in children else published(record.event for record in log)
            if fed[session_id] != due:
                yield f"{session_id}: the feed gave {sequences}, which differ from the log"
        if taken[session_id] != sequences or sequences != sorted(sequences):
            yield f"{session_id}: the webhook took {taken[session_id]}, the feed gave {sequences}"


def outages_fail_no_turn(evidence):
    passing = (v1.ERROR_REASON_PROVIDER_UNAVAILABLE, v1.ERROR_REASON_PROVIDER_RATE_LIMITED)
    for session_id, log in evidence.logs.items():
        for event in _events(log, "turn_finished"):
            if (error := event.turn_finished.result.error).reason in passing:
                yield f"{session_id}: {event.turn_id} failed: {error.message}"


CHECKS = {
    "1. each acknowledged turn ended once, and no refused message is stored": turns_end_once,
    "2. logs have no gaps, and clients saw what is stored": clients_saw_the_log,
    "3. one active turn, and no write from an old generation": one_writer_at_a_time,
    "4. no tool ran twice or without its approval": tools_ran_once_and_approved,
    "5. histories were valid, and no released session is back": histories_valid_and_releases_final,
    "6. each event reached the feed once and its webhook, both in order": events_went_out,
    "7. no time of a schedule was lost or doubled": schedules_fired_once,
    "7. each delayed turn started once, and not early": delayed_turns_came_once,
    "8. each background call and follow-up led to one turn": calls_led_on_once,
    "8. each answer settled a question, and only those cut a stream": questions_answered_once,
    "no turn failed because its provider was down or throttling": outages_fail_no_turn,
    "no error in a server's log, and no undocumented status": lambda evidence: evidence.surprises,
}


def breaches(evidence):
    """The lines of each check that failed, by its title."""
    found = {title: list(check(evidence)) for title, check in CHECKS.items()}
    return {title: lines for title, lines in found.items() if lines}


def subagents(evidence):
    """The parent of each stored subagent."""
    parents = {name: log[0].origin.parent_session_id for name, log in evidence.logs.items() if log}
    return {name: parent for name, parent in parents.items() if name and parent}


def _results(log):
    return [event.tool_finished.result for event in _events(log, "tool_finished")]


def _kept(evidence):
    for diary in evidence.diaries:
        if not diary.released:
            yield diary, evidence.logs.get(diary.session_id, [])


def _events(log, wanted):
    return [record.event for record in log if kind(record.event) == wanted]
