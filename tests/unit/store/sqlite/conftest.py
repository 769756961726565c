import asyncio
import contextlib
import shutil
import sys
from pathlib import Path

import pytest

from tests.support.outside import missing


class SmallDisk:
    """A file system of 16 MiB, which only processes in its mount namespace can see."""

    def __init__(self, holder, folder):
        self.url = f"sqlite:///{folder}/turnkeep.db"
        self.folder = Path(f"/proc/{holder}/root{folder}")
        self.command = [
            *("nsenter", f"--target={holder}", "--user", "--mount", "--preserve-credentials"),
            *(f"--wd={folder.parent}", sys.executable, "-m", "turnkeep_server.cli"),
        ]

    def fill(self):
        """Takes every free byte, as another program might. A server may free some meanwhile."""
        path = self.folder / "other"
        for _ in range(10):
            with contextlib.suppress(OSError), path.open("ab", buffering=0) as other:
                while True:
                    other.write(bytes(1 << 20))
            if shutil.disk_usage(self.folder).free == 0:
                return
        pytest.fail("the disk cannot be filled")

    def clear(self):
        (self.folder / "other").unlink()


@pytest.fixture
async def disk(tmp_path):
    if not (shutil.which("unshare") and shutil.which("nsenter")):
        missing("a small disk takes Linux's unshare and nsenter")
    folder = tmp_path / "disk"
    folder.mkdir()
    script = 'mount -t tmpfs -o size=16m small "$0" && echo mounted && exec cat'
    holder = await asyncio.create_subprocess_exec(
        *("unshare", "--map-root-user", "--mount", "sh", "-c", script, folder),
        stdin=asyncio.subprocess.PIPE,
        stdout=asyncio.subprocess.PIPE,
        stderr=asyncio.subprocess.STDOUT,
    )
    try:
        if (said := await holder.stdout.readline()) != b"mounted\n":
            missing(f"this machine refuses to mount a small disk: {said.decode()}")
        yield SmallDisk(holder.pid, folder)
    finally:
        await holder.communicate(b"")


@pytest.fixture
async def on_small_disk(disk, spawn):
    """A server process whose store is on the small disk."""
    return await spawn(store=disk.url, command=disk.command)
