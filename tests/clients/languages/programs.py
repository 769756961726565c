"""Builds each language's programs, and talks to them.

LANGUAGE_driver.py has `build(folder)`. It builds the scenario program and the client's example
outside the checkout, depending on the client as its README says, and returns their `Commands`. The
scenario program runs as `COMMAND ADDRESS SCENARIO [ARG]`, and prints one JSON object a line;
python/scenario.py is the shortest one to read.
"""

import asyncio
import contextlib
import fcntl
import importlib
import json
import os
import shutil
from pathlib import Path
from typing import NamedTuple

import pytest

PATIENCE = 60
LANGUAGES = sorted(
    path.name.removesuffix("_driver.py") for path in Path(__file__).parent.glob("*_driver.py")
)


class Commands(NamedTuple):
    scenario: list[str]
    example: list[str]


def in_group(language):
    """A parameter that keeps a language's tests in one process, so that no other waits for it."""
    return pytest.param(language, marks=pytest.mark.xdist_group(language))


def built(language, root):
    """Test processes that share `root` build each language once."""
    folder, note = root / f"{language}-build", root / f"{language}-build.json"
    with (root / f"{language}.lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not note.exists():
            shutil.rmtree(folder, ignore_errors=True)
            folder.mkdir()
            driver = importlib.import_module(f"tests.clients.languages.{language}_driver")
            note.write_text(json.dumps(driver.build(folder)))
    return Commands(*json.loads(note.read_text()))


class Program:
    def __init__(self, process):
        self.process = process
        self.lines = []

    def all(self, key):
        return [line[key] for line in self.lines if key in line]

    async def until(self, key, count=1):
        """Reads until that many lines have had the key."""
        async with asyncio.timeout(PATIENCE):
            while len(self.all(key)) < count:
                line = await self.process.stdout.readline()
                assert line, f"it ended with no {key}: {str(self.lines)[:2000]}"
                self.lines.append(json.loads(line))

    async def finish(self, patience=PATIENCE):
        """Reads to the end, which must be a clean exit, and returns the last line."""
        async with asyncio.timeout(patience):
            self.lines += [json.loads(line) async for line in self.process.stdout]
            assert await self.process.wait() == 0
        return self.lines[-1]

    async def outcome(self):
        last = await self.finish()
        assert "result" in last, last
        return last["result"]["state"].removeprefix("AGENT_STATE_"), last["result"]["output"]

    def open_gate(self):
        self.process.stdin.write(b"\n")


@contextlib.asynccontextmanager
async def running(command, *arguments, **environ):
    inherited = {name: value for name, value in os.environ.items() if name != "TURNKEEP_TOKEN"}
    process = await asyncio.create_subprocess_exec(
        *command,
        *arguments,
        stdin=asyncio.subprocess.PIPE,
        stdout=asyncio.subprocess.PIPE,
        env=inherited | environ,
        limit=1 << 26,
    )
    try:
        yield Program(process)
    finally:
        with contextlib.suppress(ProcessLookupError):
            process.kill()
        await process.communicate()
