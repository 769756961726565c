"""Counts the instructions that a feature adds to a turn. It needs valgrind.

Each turn is a new session on SQLite, streaming a reply of 200 tokens. All the server's threads are
counted, until every turn is indexed and the collector has every span. It exits with 1 if a target
is missed.
"""

import argparse
import asyncio
import re
import subprocess
import sys
import tempfile
from pathlib import Path

from tests.bench.clients import Turnkeep
from tests.bench.processes import Process, free_port
from tests.bench.script import Turn
from tests.bench.stack import Stack
from tests.bench.targets import TARGETS
from tests.support.otlp import Collector
from tests.support.servers import PYTHONPATH

WARM_UP = 20
IDLE_TARGET, TRACED_TARGET, FEED_TARGET, SEARCH_TARGET = 0.02, 0.30, 0.05, 0.08


async def per_turn(stack, name, module, turns, collector=None, searches=True, **variables):
    port, counts = free_port(), stack.folder / f"{name}.counts"
    command = ["valgrind", "--tool=callgrind", "--instr-atstart=no"]
    command += [f"--callgrind-out-file={counts}", sys.executable, "-m", module, "serve"]
    command += ["--listen", f"127.0.0.1:{port}", "--model", "openai:scripted"]
    command += ["--store", f"sqlite:///{name}.db"]
    environ = stack.environ | {"PYTHONPATH": PYTHONPATH, "PYTHONHASHSEED": "0"}
    environ |= (collector.environ() if collector else {}) | variables
    server = Process(command, port, stack.folder / f"{name}.log", environ)
    client = Turnkeep(server.address)

    async def run(count, so_far):
        for _ in range(count):
            turn = Turn()
            assert "".join([text async for text in client.send(turn)]) == turn.reply
        if searches:  # Or the index's next pass would fall inside some counts and outside others.
            await client.indexed()
        if collector:
            await collector.wait_for("turnkeep.v1.AgentRuntimeService/RunStream", so_far + count)

    async def control(*words):
        command = ["callgrind_control", *words, str(server.pid)]
        await asyncio.to_thread(
            subprocess.run, command, check=True, capture_output=True, env=environ
        )

    try:
        await server.listening()
        await client.ready()
        await control("--instr=on")
        await run(WARM_UP, 0)
        await control("--zero")
        await run(turns, WARM_UP)
        await control("--dump")
    finally:
        await client.close()
        server.kill()
    dump = counts.with_name(f"{counts.name}.1").read_text()
    return int(re.search(r"^totals: (\d+)", dump, re.MULTILINE)[1]) / turns


async def telemetry(turns, folder):
    async with Stack(TARGETS["turnkeep"], folder / "log") as stack, Collector() as collector:
        bare = await per_turn(stack, "bare", "tests.bench.unobserved", turns)
        idle = await per_turn(stack, "idle", "turnkeep_server.cli", turns)
        traced = await per_turn(
            stack, "traced", "turnkeep_server.cli", turns, collector, OTEL_METRICS_EXPORTER="none"
        )
        collector.spans.clear()
        both = await per_turn(stack, "both", "turnkeep_server.cli", turns, collector)
    rows = [
        ("nothing configured", idle, idle / bare - 1, IDLE_TARGET),
        ("traces", traced, traced / idle - 1, TRACED_TARGET),
        ("traces and metrics", both, both / idle - 1, TRACED_TARGET),
    ]
    return report(turns, bare, rows)


async def feed(turns, folder):
    async with Stack(TARGETS["turnkeep"], folder / "log") as stack:
        bare = await per_turn(stack, "bare", "tests.bench.unpublished", turns)
        unread = await per_turn(stack, "unread", "turnkeep_server.cli", turns)
    return report(turns, bare, [("with no reader", unread, unread / bare - 1, FEED_TARGET)])


async def search(turns, folder):
    async with Stack(TARGETS["turnkeep"], folder / "log") as stack:
        bare = await per_turn(stack, "bare", "tests.bench.unrecorded", turns, searches=False)
        full = await per_turn(stack, "full", "turnkeep_server.cli", turns)
    return report(turns, bare, [("usage and search", full, full / bare - 1, SEARCH_TARGET)])


def report(turns, bare, rows):
    print(f"Instructions a turn, over {turns} turns")
    print(f"without the hook    {bare:12,.0f}")
    for name, count, share, target in rows:
        print(f"{name:20}{count:12,.0f}  {share:+.1%}, target {target:.0%}")
    return all(share < target for *_, share, target in rows)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--turns", type=int, default=500)
    parser.add_argument("--feed", action="store_true", help="in place of telemetry")
    parser.add_argument("--search", action="store_true", help="the usage ledger and the index")
    flags = parser.parse_args()
    measure = feed if flags.feed else search if flags.search else telemetry
    with tempfile.TemporaryDirectory() as folder:
        sys.exit(0 if asyncio.run(measure(flags.turns, Path(folder))) else 1)


if __name__ == "__main__":
    main()
