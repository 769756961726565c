import shutil
import subprocess
import sys
from collections import Counter
from functools import partial

import pytest

from tests.faults.chaos.agents import GATED, IDEMPOTENT
from tests.faults.chaos.checker import CHECKS, one_writer_at_a_time, subagents
from tests.faults.chaos.faults import FAULTS, freeze
from tests.faults.chaos.report import UNCHECKED, Outcome, discarded_drafts, outcomes, parked_calls
from tests.faults.chaos.run import fault_run
from tests.support.outside import ROOT
from tests.support.servers import Process
from turnkeep import v1


async def test_every_guarantee_holds_through_a_deck_of_faults(tmp_path):
    evidence = await fault_run(tmp_path, sum(FAULTS.values()), seed=1)
    outcome = Outcome.of(evidence)
    assert not outcome.breaches, outcome.report()
    assert evidence.streams["batched"] and evidence.streams["unbatched"]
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
    unfenced = partial(Process, command=[sys.executable, "-m", "tests.faults.chaos.unfenced"])
    evidence = await fault_run(tmp_path, 8, seed=1, deck={freeze: 1}, kind=unfenced, patience=2)
    assert any("wrote after generation" in line for line in one_writer_at_a_time(evidence))


def test_the_parts_of_a_run_add_up_and_no_breach_is_lost():
    check, other = list(CHECKS)[:2]
    parts = [
        Outcome({"faults": Counter(kill=2), "retries": 3}, {check: ["first"]}),
        Outcome.of_failure("it hung"),
        Outcome({"faults": Counter(kill=1, freeze=4), "retries": 4}, {check: ["second"]}),
    ]
    lines = sum(parts, Outcome()).report().splitlines()
    assert lines[:2] == ["faults: 7 (4 freeze, 3 kill)", "retries: 7"]
    assert lines[2:6] == [f"BROKEN 2 times: {check}", "    first", "    second", f"kept: {other}"]
    assert lines[-2:] == [f"BROKEN 1 times: {UNCHECKED}", "    it hung"]


@pytest.mark.usefixtures("postgres")  # Only to skip where there is none.
def test_an_interrupted_run_reports_the_parts_that_had_ended():
    command = [sys.executable, "-m", "tests.faults.chaos", "--faults", "2", "--seeds", "2"]
    with subprocess.Popen(command, cwd=ROOT, stdout=subprocess.PIPE, text=True) as run:
        folder, verdict = run.stdout.readline().split()[-1], run.stdout.readline()
        run.terminate()
        report = run.stdout.read()
    assert "all kept, 1 faults" in verdict, verdict + report
    assert report.startswith("faults: 1 (") and "1 of 2 parts ended" in report
    assert run.returncode == 1
    shutil.rmtree(folder)
