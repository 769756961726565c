"""Each check of time passes on sound evidence, and fails on each kind of damage to it."""

import pytest

from tests.faults.chaos.evidence import Diary, Evidence, Timetable
from tests.faults.chaos.time_checks import (
    calls_led_on_once,
    delayed_turns_came_once,
    questions_answered_once,
    schedules_fired_once,
)
from turnkeep import v1
from turnkeep_server.stored.v1.record_pb2 import Record


def record(kind, turn_id, second, **body):
    event = v1.Event(turn_id=turn_id, time={"seconds": second}, **{kind: body})
    return Record(event=event, origin={"labels": {"schedule": "job"}})


@pytest.mark.parametrize(
    ("fired", "admitted", "first_ends", "breach"),
    [
        ({1: "a", 2: "b"}, {"a": 1, "b": 2}, 1, None),
        ({1: "a"}, {"a": 1}, 1, "never fired"),
        ({1: "a", 2: "b"}, {"a": 1, "b": 2, "c": 2}, 1, "has 3 turns"),
        ({1: "a", 2: "b", 3: "c"}, {"a": 1, "b": 2, "c": 3}, 1, "not its time"),
        ({1: "a", 2: "b"}, {"a": 1, "b": 1}, 1, "not its time"),
        ({1: "a", 2: "b"}, {"a": 1, "b": 2}, 3, "b came while a ran"),
    ],
)
def test_schedules(fired, admitted, first_ends, breach):
    first = v1.Schedule(every={"seconds": 1}, next_time={"seconds": 1}, catch_up=v1.CATCH_UP_ALL)
    last = v1.Schedule(last_time={"seconds": 2}, started_count=len(fired))
    log = [record("user_message", *each) for each in admitted.items()]
    log.append(record("turn_finished", "a", first_ends))
    timetable = Timetable(first, last, {second * 10**6: turn for second, turn in fired.items()})
    found = list(schedules_fired_once(Evidence(logs={"s": log}, timetables={"job": timetable})))
    assert [breach in line for line in found] == [True] * bool(breach)


@pytest.mark.parametrize(
    ("starts", "state", "breach"),
    [
        ([5], "COMPLETED", None),
        ([], "INTERRUPTED", None),
        ([], "FAILED", "never started"),
        ([5, 6], "COMPLETED", "more than once"),
        ([4], "COMPLETED", "before its time"),
    ],
)
def test_delayed_turns(starts, state, breach):
    log = [record("turn_started", "t", second) for second in starts]
    log.append(record("turn_finished", "t", 9, result={"state": f"AGENT_STATE_{state}"}))
    evidence = Evidence([Diary("s", delayed={"t": 5 * 10**6})], {"s": log})
    assert [breach in line for line in delayed_turns_came_once(evidence)] == [True] * bool(breach)


@pytest.mark.parametrize(
    ("turns", "notes", "start", "breach"),
    [
        (1, 1, 5, None),
        (0, 1, 5, "led to turns"),
        (2, 1, 5, "led to turns"),
        (1, 0, 5, "promised 1"),
        (1, 1, 4, "before its time"),
    ],
)
def test_background_calls_and_follow_ups(turns, notes, start, breach):
    result = {"origin": v1.MESSAGE_ORIGIN_BACKGROUND_RESULT, "tool_call_id": "c"}
    note = {"origin": v1.MESSAGE_ORIGIN_FOLLOW_UP, "start_time": {"seconds": 5}}
    log = [
        record("tool_backgrounded", "t", 1, call={"id": "c"}),
        record("tool_finished", "t", 1, result={"name": "follow_up"}),
        record("tool_finished", "t", 2, result={"tool_call_id": "c"}),
        *[record("user_message", "r", 2, **result)] * turns,
        *[record("user_message", "n", 1, **note)] * notes,
        record("turn_started", "n", start),
    ]
    found = calls_led_on_once(Evidence(logs={"s": log}))
    assert [breach in line for line in found] == [True] * bool(breach)


@pytest.mark.parametrize(
    ("content", "ended_at", "breach"),
    [("7", 1, None), ("8", 1, "not its question's"), ("7", 3, "no question open")],
)
def test_questions(content, ended_at, breach):
    result = {"tool_call_id": "q", "name": "ask_user", "content": content}
    log = [
        record("tool_requested", "t", 1, call={"id": "q", "question": "Which?"}),
        record("user_message", "t", 2, text="7", tool_call_id="q", origin=v1.MESSAGE_ORIGIN_CALLER),
        record("tool_finished", "t", 2, result=result),
    ]
    for sequence, each in enumerate(log, 1):
        each.event.sequence = sequence
    found = questions_answered_once(
        Evidence([Diary("s", early_ends=[("t", ended_at)])], {"s": log})
    )
    assert [breach in line for line in found] == [True] * bool(breach)
