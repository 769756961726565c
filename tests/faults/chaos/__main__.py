"""Injects faults into three replicas under load, and checks that every guarantee held."""

import argparse
import asyncio
import contextlib
import shutil
import sys
import tempfile
import time
from pathlib import Path

from google.protobuf.text_format import MessageToString

from tests.faults.chaos.checker import breaches
from tests.faults.chaos.report import report
from tests.faults.chaos.run import fault_run


def main():
    parser = argparse.ArgumentParser(prog="python -m tests.faults.chaos", description=__doc__)
    parser.add_argument("--faults", type=int, default=1000, help="default: 1000")
    parser.add_argument("--seed", type=int, default=1, help="default: 1")
    options = parser.parse_args()
    folder = Path(tempfile.mkdtemp(prefix="turnkeep-chaos-"))
    print(f"{options.faults:,} faults from seed {options.seed}; logs in {folder}", flush=True)
    started = time.monotonic()
    with (folder / "servers.log").open("w", buffering=1) as log, contextlib.redirect_stderr(log):
        evidence = asyncio.run(fault_run(folder, options.faults, options.seed))
    found = breaches(evidence)
    print(report(evidence, found))
    print(f"took {time.monotonic() - started:.0f} s")
    if not found:
        shutil.rmtree(folder)
        return 0
    _save_named_sessions(folder, evidence, str(found))
    return 1


def _save_named_sessions(folder, evidence, text):
    for session_id, log in evidence.logs.items():
        if session_id and session_id in text:
            lines = [MessageToString(record, as_one_line=True) for record in log]
            (folder / f"{session_id}.txt").write_text("\n".join(lines) + "\n")


if __name__ == "__main__":
    sys.exit(main())
