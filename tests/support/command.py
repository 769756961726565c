"""The `turnkeep` fixture, which runs the real command."""

import asyncio
import json
import os
import sys
from asyncio.subprocess import DEVNULL, PIPE
from dataclasses import dataclass

import pytest

from tests.support.servers import PYTHONPATH

SHOP = """
import pathlib, threading

def refund(order: int) -> str:
    print("a tool's own print")
    pathlib.Path("refunded").write_text(str(order))
    return f"refunded {order}"

def hang() -> None:
    print("hanging", flush=True)
    threading.Event().wait()
"""


@dataclass
class Ended:
    status: int
    out: str
    err: str

    @property
    def objects(self):
        assert self.status == 0, self.err
        return [json.loads(line) for line in self.out.splitlines()]

    def assert_refused(self, words):
        """One message, a non-zero exit and no traceback."""
        assert (self.status, self.out, len(self.err.splitlines())) == (1, "", 1), self.err
        assert self.err.startswith("turnkeep: ")
        assert words in self.err


class Command:
    """Runs the real command in a folder of its own, with no terminal and no inherited keys."""

    def __init__(self, folder, environ):
        self.folder = folder
        self.environ = environ
        self.processes = []

    async def start(self, *arguments, program=("-m", "turnkeep_server.cli"), **streams):
        process = await asyncio.create_subprocess_exec(
            *(sys.executable, *program, *arguments),
            **{"stdin": DEVNULL, "stdout": PIPE, "stderr": PIPE} | streams,
            cwd=self.folder,
            env=self.environ,
            start_new_session=True,
        )
        self.processes.append(process)
        return process

    async def end(self, process, given=None):
        out, err = await process.communicate(given)
        return Ended(process.returncode, (out or b"").decode(), err.decode())

    async def shell(self, script):
        """Runs lines from a manual, and stops at the first that fails."""
        script = f'turnkeep() {{ "$0" -m turnkeep_server.cli "$@"; }}\n{script}'
        shell = "import os, sys; os.execvp('sh', ['sh', '-ec', sys.argv[1], sys.executable])"
        ended = await self.end(await self.start(script, program=("-c", shell)))
        assert ended.status == 0, ended.err
        return ended

    async def __call__(self, *arguments, given=b""):
        return await self.end(await self.start(*arguments, stdin=PIPE), given)


@pytest.fixture
async def turnkeep(model, tmp_path):
    folder = tmp_path / "cwd"
    (folder / "tmp").mkdir(parents=True)
    (folder / "shop.py").write_text(SHOP)
    environ = {"PATH": os.environ["PATH"], "HOME": str(folder), "TMPDIR": str(folder / "tmp")}
    environ |= {"PYTHONPATH": PYTHONPATH, "TURNKEEP_MODEL": "openai:scripted"}
    command = Command(folder, environ | model.environ)
    yield command
    for process in command.processes:
        if process.returncode is None:
            process.kill()
            await process.wait()
