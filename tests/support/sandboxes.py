"""Runs a program in a sandbox. As a module, it does so from a process of its own, as any user."""

import asyncio
import ctypes
import importlib
import os
import shutil
import sys
from pathlib import Path

from tests.support.outside import missing
from turnkeep_server.base.processes import launcher
from turnkeep_server.base.processes.guarded import run
from turnkeep_server.config.load import load_config
from turnkeep_server.sandbox import landlock
from turnkeep_server.sandbox.grants import Grants
from turnkeep_server.sandbox.sandbox import Sandbox

MECHANISMS = ("bubblewrap", "landlock")
PYTHON = "/usr/bin/python3"  # Every user, and every sandbox, can run this one.
NOBODY = 65534
_PR_SET_DUMPABLE = 4


def using(kind):
    """The TOML that chooses the mechanism."""
    if kind == "bubblewrap" and not shutil.which("bwrap"):
        missing("bubblewrap is not installed; .ci/run installs it")
    if kind == "landlock" and landlock.version() < landlock.OLDEST_VERSION:
        missing("this kernel's Landlock is missing or too old")
    return f'[sandbox]\nkind = "{kind}"\n'


async def run_confined(config, session, command, **granted):
    """`session` is a folder, in which `work` and `state` are made."""
    grants = Grants(session / "work", session / "state", **granted)
    for folder in (grants.work, grants.state):
        folder.mkdir(parents=True, exist_ok=True)
    async with Sandbox(config, {"PATH": "/usr/bin:/bin"}).confined(grants) as box:
        return await run(box.program(command))


def _become(user, folder):
    """The checkout and its Python may be closed to that user, so the guardian runs from a copy."""
    copy = shutil.copytree(Path(launcher.__file__).parent, folder / "processes")
    launcher.__file__, sys.executable = str(copy / "launcher.py"), PYTHON
    for path in (folder, *folder.rglob("*")):
        os.lchown(path, user, user)
    for late in ("concurrent.futures.thread", "turnkeep_server.sandbox.proxy"):
        importlib.import_module(late)  # That user may be unable to read it.
    os.setgroups([])
    os.setgid(user)
    os.setuid(user)
    ctypes.CDLL(None).prctl(_PR_SET_DUMPABLE, 1)  # As if that user had started it.


if __name__ == "__main__":
    user, *command = sys.argv[1:]
    config = load_config({}, Path("turnkeep.toml").absolute())
    if int(user) != os.getuid():
        _become(int(user), Path.cwd())
    session = Path("data/sessions/mine").absolute()
    output = asyncio.run(run_confined(config, session, [*command, str(os.getpid())]))
    print(output.stdout.decode())
    sys.exit(output.status and output.stderr)
