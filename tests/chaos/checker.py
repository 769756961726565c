"""The five guarantees. Each check yields a line for each breach that the evidence shows."""

from collections import Counter, defaultdict

from tests.support.calls import kind
from turnkeep import v1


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
            sessions_of[event.user_message.text].add(session_id)
            if (count := endings[event.turn_id]) != 1:
                yield f"{session_id}: {event.turn_id} finished {count} times"
    for diary in evidence.diaries:
        for text in diary.acknowledged:
            if others := sessions_of[text] - {diary.session_id}:
                yield f"{diary.session_id}: {text!r} is also in {others}"


def clients_saw_the_log(evidence):
    for session_id, log in evidence.logs.items():
        if [record.event.sequence for record in log] != list(range(1, len(log) + 1)):
            yield f"{session_id}: its sequences have a gap"
    for diary, log in _kept(evidence):
        for stream in diary.streams:
            events = [v1.Event.FromString(data) for data in stream.events]
            for breach in (*_stream_breaches(stream, events, log), *_delta_breaches(events, log)):
                yield f"{diary.session_id}: {breach}"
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
                case "iteration_started" | "assistant_message" if event.turn_id != active:
                    yield f"{where}: {event.turn_id} ran while it was not the active turn"


def tools_ran_once_and_approved(evidence):
    deeds = Counter(effect.deed for diary in evidence.diaries for effect in diary.effects)
    for deed, count in deeds.items():
        if count > 1:
            yield f"{deed} was done {count} times"
    for diary in evidence.diaries:
        for effect in diary.effects:
            if effect.gated and effect.call_id not in diary.allowed:
                yield f"{diary.session_id}: {effect.call_id} ran, but no client allowed it"
    for diary, log in _kept(evidence):
        gated = {effect.call_id for effect in diary.effects if effect.gated}
        allowed, handed_out = set(), set()
        for event in (record.event for record in log):
            if event.approval_decided.allow:
                allowed.add(event.approval_decided.call.id)
            elif call_id := event.tool_requested.call.id:
                if call_id in handed_out:
                    yield f"{diary.session_id}: {call_id} was handed out twice"
                if call_id in gated - allowed:
                    yield f"{diary.session_id}: {call_id} was handed out before its approval"
                handed_out.add(call_id)
        for call_id in {effect.call_id for effect in diary.effects} - handed_out:
            yield f"{diary.session_id}: {call_id} ran, but the log does not hand it out"


def histories_valid_and_releases_final(evidence):
    yield from evidence.invalid_histories
    if "" in evidence.logs:
        yield f"{len(evidence.logs[''])} records belong to no session"
    for diary in evidence.diaries:
        if diary.released and diary.session_id in evidence.logs:
            yield f"{diary.session_id} was released, but is stored"
        for sign in diary.signs_of_life:
            yield f"{diary.session_id} was released, but {sign}"


CHECKS = {
    "1. each acknowledged turn ended once, and no refused message is stored": turns_end_once,
    "2. logs have no gaps, and clients saw what is stored": clients_saw_the_log,
    "3. one active turn, and no write from an old generation": one_writer_at_a_time,
    "4. no tool ran twice or without its approval": tools_ran_once_and_approved,
    "5. histories were valid, and no released session is back": histories_valid_and_releases_final,
    "no error in a server's log, and no undocumented status": lambda evidence: evidence.surprises,
}


def breaches(evidence):
    """The lines of each check that failed, by its title."""
    found = {title: list(check(evidence)) for title, check in CHECKS.items()}
    return {title: lines for title, lines in found.items() if lines}


def _kept(evidence):
    for diary in evidence.diaries:
        if not diary.released:
            yield diary, evidence.logs.get(diary.session_id, [])


def _events(log, wanted):
    return [record.event for record in log if kind(record.event) == wanted]
