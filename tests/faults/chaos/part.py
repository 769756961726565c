"""One seed of a fault run, as a process: python -m tests.faults.chaos.part FOLDER FAULTS SEED"""

import pickle
import sys
from pathlib import Path

import uvloop
from google.protobuf.text_format import MessageToString

from tests.faults.chaos.forking import ForkedServer
from tests.faults.chaos.report import Outcome
from tests.faults.chaos.run import fault_run
from turnkeep_server.api.grpc.event_loop import EventLoop

OUTCOME = "outcome.pickle"
GAP_SECONDS = 0.3


def main(folder, faults, seed):
    run = fault_run(folder, faults, seed, kind=ForkedServer, gap=GAP_SECONDS)
    evidence = uvloop.run(run, loop_factory=EventLoop)
    outcome = Outcome.of(evidence)
    _save_named_sessions(folder, evidence, str(outcome.breaches))
    (folder / OUTCOME).write_bytes(pickle.dumps(outcome))


def _save_named_sessions(folder, evidence, text):
    for session_id, log in evidence.logs.items():
        if session_id and session_id in text:
            lines = [MessageToString(record, as_one_line=True) for record in log]
            (folder / f"{session_id}.txt").write_text("\n".join(lines) + "\n")


if __name__ == "__main__":
    main(Path(sys.argv[1]), *map(int, sys.argv[2:]))
