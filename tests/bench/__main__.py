"""Measures turnkeep beside a bare relay and its peers, on Linux.

Every run of a scenario gets a new model, store and server, and the targets take turns. The output
folder gets results.jsonl, results.md and the servers' logs. The exit status is 1 if a run broke, or
if turnkeep or the relay got a reply wrong.
"""

import argparse
import asyncio
import json
import os
import platform
import subprocess
import sys
import time
import traceback
from dataclasses import replace
from pathlib import Path

import pytest
import uvloop

from tests.bench import isolation, peers, report
from tests.bench.load import Load
from tests.bench.scenarios import SCENARIOS
from tests.bench.sizes import SIZES
from tests.bench.stack import Stack
from tests.bench.targets import TARGETS
from tests.support.outside import TOOLS
from turnkeep_server.api.grpc.event_loop import EventLoop

RUN_LIMIT_SECONDS = 900  # Besides the soak's own time.
CLIENTS = "clients"  # Named like a scenario, but a program of its own.


def parse():
    listing = "\n".join(
        f"  {name:14} {scenario.summary}\n  {'':14} {scenario.repeats} x {scenario.targets}"
        for name, scenario in SCENARIOS.items()
    )
    listing += f"\n  {CLIENTS:14} Each client helper beside its bare stub. It runs only if named."
    parser = argparse.ArgumentParser(
        prog="python -m tests.bench",
        description=__doc__,
        epilog=f"scenarios, with their default repeats and targets:\n{listing}\n\n"
        f"targets: {' '.join(TARGETS)}",
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    add = parser.add_argument
    names = [*SCENARIOS, CLIENTS]
    add("--scenarios", nargs="+", metavar="NAME", choices=names, default=list(SCENARIOS))
    add("--targets", nargs="+", metavar="NAME", choices=TARGETS, help="each runs where it can")
    add("--repeats", type=int, metavar="N")
    add("--size", choices=SIZES, default="full")
    add("--minutes", type=float, metavar="N", help="how long the soak or the outage lasts")
    add("--output", type=Path, metavar="FOLDER", help="default: a new one in .tools/bench")
    add("--report", type=Path, metavar="JSONL", help="only print the tables of earlier results")
    options = parser.parse_args()
    if not plan(options) and CLIENTS not in options.scenarios:
        parser.error("that leaves nothing to run: see --help for what each scenario is for")
    if options.output and (options.output / "results.jsonl").exists():
        parser.error(f"{options.output} holds results already, and ratios must come from one run")
    return options


def plan(options):
    """Each run's scenario and target name, in order."""
    runs = []
    for scenario in (SCENARIOS[name] for name in options.scenarios if name != CLIENTS):
        names = options.targets or scenario.targets.split()
        names = [name for name in names if scenario.suits(TARGETS[name])]
        for repeat in range(scenario.repeats if options.repeats is None else options.repeats):
            runs += [(scenario, name) for name in (names[::-1] if repeat % 2 else names)]
    return runs


async def run_once(scenario, name, size, folder):
    row = {"scenario": scenario.name, "target": name, "figures": {}}
    stack = Stack(TARGETS[name], folder / f"{scenario.name}-{name}.log")
    load, problems = Load(stack), []
    try:
        async with stack, asyncio.timeout(RUN_LIMIT_SECONDS + size.soak_minutes * 60):
            row["figures"] = await scenario.module.measure(stack, load, size)
        peer = stack.target.peer
        row["python"] = peers.python_version(peer) if peer else platform.python_version()
        outcome = "ran"
    except pytest.skip.Exception as lacking:
        outcome, problems = "skipped", [f"skipped: {lacking.msg}"]
    except Exception as error:
        traceback.print_exc()
        outcome, problems = "broke", [f"the run broke: {error!r}"]
    problems += sorted(set(load.failures))[:3]
    counts = {"replies": load.turns, "wrong": len(load.failures)}
    return row | counts | {"outcome": outcome, "problems": problems}


async def run_all(options):
    """Gives whether all went well."""
    size = SIZES[options.size]
    size = replace(size, soak_minutes=options.minutes or size.soak_minutes)
    folder = (options.output or TOOLS / "bench" / time.strftime("%Y%m%d-%H%M%S")).absolute()
    folder.mkdir(parents=True, exist_ok=True)
    setting = {
        "size": options.size,
        "cores": os.cpu_count(),
        "only_loopback": isolation.has_only_loopback(),
    }
    results, well = folder / "results.jsonl", True
    for scenario, name in plan(options):
        start = time.monotonic()
        row = await run_once(scenario, name, size, folder)
        with results.open("a") as lines:
            print(json.dumps(row | setting), file=lines)
        seconds = time.monotonic() - start
        print(f"{scenario.name} on {name}: {row['outcome']}, {seconds:.0f} s", file=sys.stderr)
        if row["outcome"] == "broke" or (row["wrong"] and not TARGETS[name].peer):
            well = False
    tables = report.markdown(results)
    (folder / "results.md").write_text(tables)
    print(tables)
    print(f"The results and logs are in {folder}", file=sys.stderr)
    return well


def main():
    options = parse()
    if options.report:
        print(report.markdown(options.report))
    elif isolation.is_isolated():
        sys.exit(0 if uvloop.run(run_all(options), loop_factory=EventLoop) else 1)
    else:
        if CLIENTS in options.scenarios:
            # Before the isolation, since it builds each client with its own language's tools.
            flags = ["--pairs", "5"] if options.size == "tiny" else []
            status = subprocess.call(
                [sys.executable, "-m", "tests.clients.languages.bench", *flags]
            )
            if status or not plan(options):
                sys.exit(status)
        for peer in sorted({TARGETS[name].peer for _, name in plan(options)} - {None}):
            peers.install(peer)
        isolation.start_again(sys.argv[1:])


if __name__ == "__main__":
    main()
