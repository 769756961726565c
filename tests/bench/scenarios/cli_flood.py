"""A fake CLI prints 100,000 events, or 200 MB: the server's peak memory, beside a tenth of that."""

import asyncio
import json
import sys
import time

import psutil

from tests.bench.script import Turn
from tests.support.outside import ROOT

MOST = {"events_over_tenth": 1.2, "bytes_over_tenth": 1.2}  # Flat, give or take noise.
COMMAND = [sys.executable, "-I", "-S", str(ROOT / "tests/support/fake_cli.py")]
BACKEND = f'[backends.fake]\nkind = "claude-code"\ncommand = {json.dumps(COMMAND)}'
LARGE_EVENT_BYTES = 100_000


async def measure(stack, load, size):
    figures = {}
    large = (size.cli_bytes // LARGE_EVENT_BYTES, LARGE_EVENT_BYTES)
    for name, (count, each) in {"events": (size.cli_events, 20), "bytes": large}.items():
        server = await stack.launch(BACKEND)
        tenth = await _peak_mib(server, load, count // 10, each)
        start = time.monotonic()
        whole = await _peak_mib(server, load, count, each)
        figures |= {
            f"{name}_s": time.monotonic() - start,
            f"{name}_tenth_mib": tenth,
            f"{name}_mib": whole,
            f"{name}_over_tenth": whole / tenth,
        }
        server.terminate()
        await server.exited()
    return figures


async def _peak_mib(server, load, count, each):
    """Of the server's own process, without the CLI."""
    turn, process, peak = Turn(), psutil.Process(server.pid), 0
    code = f'for _ in range({count}): send(type="noise", text="x" * {each})\nsay({turn.reply!r})'
    running = asyncio.create_task(server.api.run(code, config={"backend": "fake"}))
    while not running.done():
        await asyncio.wait([running], timeout=0.02)
        peak = max(peak, process.memory_info().rss)
    load.check_result(turn, result := running.result())
    assert result.last_sequence > count, f"only {result.last_sequence} events were stored"
    return peak / 2**20
