"""The checks of what is done later: schedules' times, delayed turns, and what calls lead to."""

import math
from collections import Counter, defaultdict
from itertools import pairwise

from tests.support.calls import kind
from turnkeep import v1
from turnkeep_server.core.log.records import micros

CLOCK_ERROR = 250_000  # Between two replicas' readings of the database's clock, in microseconds.
_WITHDRAWN = (v1.AGENT_STATE_INTERRUPTED, v1.AGENT_STATE_STOPPED)


def schedules_fired_once(evidence):
    for name, timetable in evidence.timetables.items():
        first, last, fired = timetable.first, timetable.last, timetable.turns
        times = range(micros(first.next_time), micros(last.last_time) + 1, micros(first.every))
        events = [
            record.event
            for log in evidence.logs.values()
            if log and log[0].origin.labels.get("schedule") == name
            for record in log
        ]
        admitted = [each for each in events if kind(each) == "user_message"]
        came = {each.turn_id: micros(each.time) for each in admitted}
        if Counter(each.turn_id for each in admitted) != Counter(fired.values()):
            yield f"{name}: {len(fired)} times fired, but it has {len(admitted)} turns, or others"
        if (says := (last.started_count, last.refused_count)) != (len(fired), 0):
            yield f"{name}: {len(fired)} times fired, but it counts {says} started and refused"
        for time, turn_id in fired.items():
            if time not in times or came.get(turn_id, time) < time:
                yield f"{name}: {turn_id} was for {time}, which was not its time"
        if first.catch_up == v1.CATCH_UP_ALL and (lost := sorted(set(times) - set(fired))):
            yield f"{name}: {len(lost)} times never fired, from {lost[0]}"
        if first.overlap != v1.OVERLAP_ALLOW:
            ends = {
                each.turn_id: micros(each.time) for each in events if kind(each) == "turn_finished"
            }
            turns = [fired[time] for time in sorted(fired)]
            for earlier, later in pairwise(turns):
                if ends.get(earlier, 0) > came.get(later, 0) + CLOCK_ERROR:
                    yield f"{name}: {later} came while {earlier} ran"


def delayed_turns_came_once(evidence):
    """That each is stored and ends once is the first check's, as for any other turn."""
    for diary in (each for each in evidence.diaries if not each.released):
        events = defaultdict(list)
        for record in evidence.logs.get(diary.session_id, []):
            events[record.event.turn_id, kind(record.event)].append(record.event)
        for turn_id, start_time in diary.delayed.items():
            starts, ends = events[turn_id, "turn_started"], events[turn_id, "turn_finished"]
            was_withdrawn = any(each.turn_finished.result.state in _WITHDRAWN for each in ends)
            if len(starts) > 1 or len(events[turn_id, "turn_queued"]) > 1:
                yield f"{diary.session_id}: {turn_id} came more than once"
            elif not starts and not was_withdrawn:
                yield f"{diary.session_id}: {turn_id} never started"
            elif starts and micros(starts[0].time) < start_time:
                yield f"{diary.session_id}: {turn_id} started before its time"


def calls_led_on_once(evidence):
    """That each such turn ends once is the first check's."""
    for session_id, log in evidence.logs.items():
        events = [record.event for record in log]
        detached = {each.tool_backgrounded.call.id for each in events} - {""}
        # `Stop` settles the calls that are left in its own commit, which has one time.
        stop = next((micros(each.event.time) for each in log if each.control.stop), math.inf)
        results = [(each.tool_finished.result, micros(each.time)) for each in events]
        due = Counter(
            r.tool_call_id for r, at in results if r.tool_call_id in detached and at < stop
        )
        messages = [each for each in events if kind(each) == "user_message"]
        came = Counter(
            each.user_message.tool_call_id
            for each in messages
            if each.user_message.origin == v1.MESSAGE_ORIGIN_BACKGROUND_RESULT
            and micros(each.time) < stop
        )
        if came != due:
            yield f"{session_id}: background calls {dict(due)} led to turns for {dict(came)}"
        notes = [
            each for each in messages if each.user_message.origin == v1.MESSAGE_ORIGIN_FOLLOW_UP
        ]
        promised = sum(r.name == "follow_up" and not r.is_error for r, _ in results)
        if len(notes) != promised:
            yield f"{session_id}: it was promised {promised} follow-ups, and has {len(notes)}"
        started = {
            each.turn_id: micros(each.time) for each in events if kind(each) == "turn_started"
        }
        for note in notes:
            if started.get(note.turn_id, math.inf) < micros(note.user_message.start_time):
                yield f"{session_id}: {note.turn_id} started before its time"


def questions_answered_once(evidence):
    for diary in (each for each in evidence.diaries if not each.released):
        events = [record.event for record in evidence.logs.get(diary.session_id, [])]
        settled = {each.tool_finished.result.tool_call_id: each for each in events}
        for sent in (each.user_message for each in events):
            if sent.tool_call_id and sent.origin == v1.MESSAGE_ORIGIN_CALLER:
                result = settled.get(sent.tool_call_id, v1.Event()).tool_finished.result
                if (result.name, result.content) != ("ask_user", sent.text):
                    yield f"{diary.session_id}: {sent.text!r} is not its question's result"
        questions = [each for each in events if each.tool_requested.call.question]
        for turn_id, last in diary.early_ends:
            if not any(
                each.turn_id == turn_id
                and each.sequence <= last < settled[each.tool_requested.call.id].sequence
                for each in questions
                if each.tool_requested.call.id in settled
            ):
                yield f"{diary.session_id}: a stream ended at {last}, with no question open"
