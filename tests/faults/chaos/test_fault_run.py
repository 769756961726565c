import sys

from tests.faults.chaos.agents import GATED, IDEMPOTENT
from tests.faults.chaos.checker import breaches, one_writer_at_a_time, subagents
from tests.faults.chaos.faults import FAULTS, freeze
from tests.faults.chaos.report import discarded_drafts, outcomes, parked_calls, report
from tests.faults.chaos.run import fault_run
from turnkeep import v1


async def test_every_guarantee_holds_through_a_deck_of_faults(tmp_path):
    evidence = await fault_run(tmp_path, sum(FAULTS.values()), seed=1)
    found = breaches(evidence)
    assert not found, report(evidence, found)
    assert evidence.faults == {fault.__name__: count for fault, count in FAULTS.items()}
    assert outcomes(evidence)["completed"] and discarded_drafts(evidence)["server lost"]
    assert parked_calls(evidence)
    assert evidence.webhooks and all(evidence.feeds)
    assert all(each.turns for each in evidence.timetables.values())
    assert any(diary.delayed and not diary.released for diary in evidence.diaries)
    ran = {effect.tool for effect in evidence.effects}
    assert ran == {*GATED, *IDEMPOTENT, "note", "ship", "print", "mail"}
    sent = [record.event.user_message for log in evidence.logs.values() for record in log]
    assert {v1.MESSAGE_ORIGIN_CALLER, v1.MESSAGE_ORIGIN_BACKGROUND_RESULT} == {
        each.origin for each in sent if each.tool_call_id
    }
    assert any(each.origin == v1.MESSAGE_ORIGIN_FOLLOW_UP for each in sent)
    assert any(effect.session_id in subagents(evidence) for effect in evidence.effects)


async def test_the_checker_fails_with_the_fence_taken_out(tmp_path):
    command = [sys.executable, "-m", "tests.faults.chaos.unfenced"]
    evidence = await fault_run(tmp_path, 8, seed=1, deck={freeze: 1}, command=command, patience=2)
    assert any("wrote after generation" in line for line in one_writer_at_a_time(evidence))
