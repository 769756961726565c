"""What each helper costs over its bare stub: python -m tests.clients.languages.bench [LANGUAGE ...]

Time is the median of paired, alternating streamed turns, against a real server whose model answers
at once. Memory is the heap after a collection, at 10,000 events of a stream and at its end.
"""

import argparse
import asyncio
import contextlib
import io
import tempfile
from pathlib import Path

from tests.clients.languages import programs
from tests.support.scripted import ScriptedModel
from tests.support.servers import Process, write_config
from tests.support.stub_server import flood, stub_server

MOST_OVERHEAD = 0.10
MOST_GROWTH = 2**20
COLUMNS = (
    "client",
    "stub ms",
    "helper ms",
    "overhead",
    "events",
    "early KiB",
    "late KiB",
    "target",
)


async def measure(command, folder, pairs):
    async with ScriptedModel() as model:
        config = write_config(folder / "turnkeep.toml", "")
        server = Process(config, model.environ, f"sqlite:///{folder}/turnkeep.db")
        try:
            await server.start()
            times = await last_line(command, server.address, "bench", str(pairs))
        finally:
            await server.close()
    async with stub_server(flood()) as stub:
        return times | await last_line(command, stub.address, "flood")


async def last_line(command, *arguments):
    async with programs.running(command, *arguments) as program:
        return await program.finish(patience=600)


def row(cells):
    print("".join(f"{cell:>12}" for cell in cells), flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("languages", nargs="*", default=programs.LANGUAGES)
    parser.add_argument("--pairs", type=int, default=500)
    flags = parser.parse_args()
    row(COLUMNS)
    for language in flags.languages:
        with tempfile.TemporaryDirectory() as name:
            command = programs.built(language, Path(name)).scenario
            with contextlib.redirect_stderr(io.StringIO()):  # The server's log.
                seen = asyncio.run(measure(command, Path(name), flags.pairs))
        overhead = seen["helper_ms"] / seen["stub_ms"] - 1
        early, late = seen["early_bytes"], seen["late_bytes"]
        verdict = "met" if overhead <= MOST_OVERHEAD and late - early <= MOST_GROWTH else "MISSED"
        times = (f"{seen['stub_ms']:.2f}", f"{seen['helper_ms']:.2f}", f"{overhead:+.1%}")
        row((language, *times, seen["events"], early // 1024, late // 1024, verdict))


if __name__ == "__main__":
    main()
