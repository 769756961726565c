"""Injects faults into three replicas under load, and checks that every guarantee held.

The faults are shared among the seeds. Each seed is a part, with a process, a database and replicas
of its own. If the run is interrupted, it reports the parts that had ended.
"""

import argparse
import asyncio
import contextlib
import math
import os
import pickle
import shutil
import signal
import sys
import tempfile
import time
from pathlib import Path

from tests.bench.isolation import namespace
from tests.faults.chaos.part import OUTCOME
from tests.faults.chaos.report import Outcome

FAULTS_A_PART = 250  # A part holds all its evidence in memory.
# A part that takes longer than these allow has hung.
SPARE_SECONDS, SECONDS_A_FAULT = 300, 10


def parse():
    parser = argparse.ArgumentParser(prog="python -m tests.faults.chaos", description=__doc__)
    add = parser.add_argument
    add("--faults", type=int, default=1000, metavar="N", help="in all; default: 1000")
    add("--seed", type=int, default=1, metavar="N", help="the first; default: 1")
    add("--seeds", type=int, metavar="N", help=f"default: one for each {FAULTS_A_PART} faults")
    add("--at-once", type=int, default=1, metavar="N", help="parts side by side; default: 1")
    options = parser.parse_args()
    if options.seeds is None:
        options.seeds = math.ceil(options.faults / FAULTS_A_PART)
    if not 1 <= options.seeds <= options.faults or options.at_once < 1:
        parser.error("each count must be at least 1, and each seed needs a fault")
    return options


async def run_parts(options, folder):
    """Gives the outcomes of those that ended."""
    outcomes, room = [], asyncio.Semaphore(options.at_once)
    # A port is free while its server is down, so parts must not share a loopback.
    prefix = namespace()

    async def run(seed, faults):
        async with room:
            started = time.monotonic()
            outcome = await _run_part(prefix, folder / f"seed-{seed}", faults, seed)
        outcomes.append(outcome)
        print(f"seed {seed}, {time.monotonic() - started:.0f} s: {outcome.verdict()}", flush=True)

    for number in (signal.SIGINT, signal.SIGTERM):
        asyncio.get_running_loop().add_signal_handler(number, asyncio.current_task().cancel)
    with contextlib.suppress(asyncio.CancelledError):
        async with asyncio.TaskGroup() as group:
            for n in range(options.seeds):
                share = len(range(n, options.faults, options.seeds))
                group.create_task(run(options.seed + n, share))
    return outcomes


async def _run_part(prefix, folder, faults, seed):
    """Leaves no process and no database behind, and its folder only if something broke."""
    folder.mkdir()
    databases = tempfile.mkdtemp(prefix="turnkeep-chaos-databases-")
    os.chmod(databases, 0o711)  # PostgreSQL may run as another user.
    with (folder / "servers.log").open("w") as log:
        process = await asyncio.create_subprocess_exec(
            *(*prefix, sys.executable, "-m", "tests.faults.chaos.part"),
            *map(str, (folder, faults, seed)),
            env=os.environ | {"TMPDIR": databases},
            stderr=log,
            start_new_session=True,
        )
    try:
        with contextlib.suppress(TimeoutError):
            await asyncio.wait_for(process.wait(), SPARE_SECONDS + SECONDS_A_FAULT * faults)
    finally:
        with contextlib.suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        await process.wait()
        shutil.rmtree(databases, ignore_errors=True)
    if not (folder / OUTCOME).exists():
        return Outcome.of_failure(f"it ended with {process.returncode}: see {log.name}")
    outcome = pickle.loads((folder / OUTCOME).read_bytes())
    if not outcome.breaches:
        shutil.rmtree(folder)
    return outcome


def main():
    options = parse()
    folder = Path(tempfile.mkdtemp(prefix="turnkeep-chaos-"))
    print(f"{options.faults:,} faults in {options.seeds} parts; logs in {folder}", flush=True)
    started = time.monotonic()
    outcomes = asyncio.run(run_parts(options, folder))
    total = sum(outcomes, Outcome())
    if outcomes:
        print(total.report())
    print(f"{len(outcomes)} of {options.seeds} parts ended in {time.monotonic() - started:.0f} s")
    if total.breaches or len(outcomes) < options.seeds:
        return 1
    shutil.rmtree(folder)
    return 0


if __name__ == "__main__":
    sys.exit(main())
