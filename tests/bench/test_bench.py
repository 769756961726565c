"""Keeps the benchmark working. It says nothing of speed."""

import contextlib
import json
import subprocess
import sys

import pytest

from tests.bench import clients, report
from tests.bench.load import Load, Reply
from tests.bench.scenarios import soak
from tests.bench.script import Turn
from tests.support.outside import ROOT
from tests.support.scripted import Say


@pytest.mark.skipif(sys.platform != "linux", reason="the benchmark reads Linux's CPU clocks")
@pytest.mark.parametrize(
    ("scenarios", "targets"),
    [
        (["burst", "history"], ["relay", "turnkeep"]),
        (["streams", "soak"], ["turnkeep-unbatched"]),
        (["waiting", "timers", "reports", "neighbours", "delivery", "subagents"], ["turnkeep"]),
        (["python-tool", "workers", "window", "sandbox", "cli-flood", "fairness"], ["turnkeep"]),
    ],
)
def test_a_tiny_run_gets_every_reply_right_and_reports_it(scenarios, targets, tmp_path):
    command = [sys.executable, "-m", "tests.bench", "--size", "tiny", "--repeats", "1"]
    command += ["--output", tmp_path, "--scenarios", *scenarios, "--targets", *targets]

    done = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)

    assert done.returncode == 0, done.stdout + done.stderr
    rows = [json.loads(line) for line in (tmp_path / "results.jsonl").read_text().splitlines()]
    assert [(row["scenario"], row["target"], row["outcome"], row["wrong"]) for row in rows] == [
        (scenario, target, "ran", 0) for scenario in scenarios for target in targets
    ]
    assert all(row["replies"] and row["figures"] for row in rows)
    assert f"|  | {' | '.join(targets)} |" in done.stdout


@pytest.mark.parametrize(("ratio", "verdict"), [(2, "met"), (2.01, "MISSED")])
def test_the_report_holds_a_figure_against_its_target(ratio, verdict, tmp_path):
    row = {"scenario": "fairness", "target": "turnkeep", "wrong": 0, "replies": 1, "problems": []}
    results = tmp_path / "results.jsonl"
    results.write_text(json.dumps(row | {"figures": {"crowded_over_alone": ratio}}))
    assert f"| crowded_over_alone | 2 | {ratio} | {verdict} |" in report.markdown(results)


@pytest.mark.parametrize(
    "spoil", [lambda text: text[:-1], lambda text: text + "a", lambda text: text[:-1] + "!"]
)
async def test_a_reply_that_is_off_by_one_character_counts_as_wrong(spoil):
    async def texts():
        yield spoil(turn.reply)

    turn, load = Turn(), Load(stack=None)

    assert not (await load.read(turn, texts())).whole
    assert len(load.failures) == 1


@pytest.mark.parametrize(
    ("mib", "verdict"),
    [
        ([60, 70, 80, 80, 80, 80, 80, 80, 80, 80, 200, 80], "met"),
        ([70, 71, 72, 73, 74, 75, 76, 77, 78, 79, 80, 81], "MISSED"),
    ],
)
def test_the_soak_takes_a_leak_for_growth_but_not_warming_or_a_spike(mib, verdict, tmp_path):
    row = {"scenario": "soak", "target": "turnkeep", "wrong": 0, "replies": 1, "problems": []}
    results = tmp_path / "results.jsonl"
    results.write_text(json.dumps(row | {"figures": soak.trends({"mib": mib})}))
    assert report.markdown(results).endswith(f"| {verdict} |\n")


def test_each_token_arrives_with_the_delta_that_completes_it():
    reply = Reply(Turn(), deltas=[(1.0, 5), (2.0, 17), (3.0, 20)])
    assert reply.token_arrivals == [1.0, 2.0, 2.0, 3.0]


@pytest.mark.parametrize("kind", [clients.Connect, clients.Responses, clients.AgUi])
async def test_the_clients_of_the_http_port_read_a_whole_reply(kind, serve, model):
    server, turn = await serve(http_listen="127.0.0.1:0"), Turn()
    model.script(Say(turn.reply))
    async with contextlib.AsyncExitStack() as cleanup:
        client = kind(server.url.removeprefix("http://"))
        cleanup.push_async_callback(client.close)
        assert (await Load(stack=None).turn(client, turn)).whole
