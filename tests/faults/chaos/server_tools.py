"""Python tools that run in the replicas. Each run adds a line to a file that outlives a kill."""

import asyncio
import json
import random
import time
from pathlib import Path

from turnkeep.context import ToolContext

JOURNAL = "effects.jsonl"  # In the folder that the replicas run in.
TOOLS = """
[tools.ship]
python = "tests.faults.chaos.server_tools:ship"
[tools.refund]
python = "tests.faults.chaos.server_tools:refund"
require_approval = true
[tools.fetch]
python = "tests.faults.chaos.server_tools:fetch"
idempotent = true
[tools.mail]
python = "tests.faults.chaos.server_tools:mail"
background = true
"""
LONGEST_SECONDS = 0.4  # After the effect, so that faults land between it and its result.


def ship(deed: str, call: ToolContext) -> str:
    _note("ship", deed, call)
    time.sleep(random.uniform(0, LONGEST_SECONDS))
    return f"did {deed}"


async def refund(deed: str, call: ToolContext) -> str:
    return await _do("refund", deed, call)


async def fetch(deed: str, call: ToolContext) -> str:
    return await _do("fetch", deed, call)


async def mail(deed: str, call: ToolContext) -> str:
    result = await _do("mail", deed, call)
    await asyncio.sleep(random.uniform(0, 2 * LONGEST_SECONDS))  # Often past the end of its turn.
    return result


async def _do(name, deed, call):
    _note(name, deed, call)
    await asyncio.sleep(random.uniform(0, LONGEST_SECONDS))
    return f"did {deed}"


def _note(name, deed, call):
    with Path(JOURNAL).open("ab", buffering=0) as journal:
        journal.write(json.dumps([name, deed, call.call_id, call.session_id]).encode() + b"\n")
