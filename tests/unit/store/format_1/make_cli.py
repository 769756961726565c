"""Writes `cli.tar.gz`: a CLI's session as the first release left it, and the repository it cloned.

Run it as `make.py` is run. An archive keeps the hard links between the clone and its record.
"""

import asyncio
import json
import os
import shutil
import sqlite3
import subprocess
import sys
import tarfile
import tempfile
from contextlib import closing
from pathlib import Path

from tests.support.servers import InProcess, write_config

HERE = Path(__file__).absolute().parent
FAKE = [sys.executable, str(HERE.parents[2] / "support/fake_cli.py")]
CONFIG = f"""
[server]
data_dir = "data"
[workspaces.shop]
git = "./shop"
[backends.fake]
kind = "claude-code"
command = {json.dumps(FAKE)}
"""
GIT = "git -c user.name=test -c user.email=test@localhost"
SOURCE = f"git init -q --template= -b main; echo old > old; git add .; {GIT} commit -qm files"
WORK = f"echo new > new; git add .; {GIT} commit -qm mine; echo loose > loose; rm old"


def anonymous(member):
    return member.replace(uid=0, gid=0, uname="", gname="", deep=False)


async def main(folder):
    (folder / "shop").mkdir()
    await asyncio.to_thread(subprocess.run, SOURCE, shell=True, cwd=folder / "shop", check=True)
    config, store = write_config(folder / "turnkeep.toml", CONFIG), folder / "turnkeep.db"
    environ = {"PATH": os.environ["PATH"], "OPENAI_API_KEY": "never-used"}
    server = await InProcess(config, environ, f"sqlite:///{store}").start()
    task = f"keep_transcript(); os.system({WORK!r})"
    result = await server.api.run(task, config={"backend": "fake", "workspace": {"name": "shop"}})
    assert result.changes.patch_blob_id, result
    await server.close()
    with closing(sqlite3.connect(store)) as db:
        assert db.execute("PRAGMA user_version").fetchall() == [(1,)], "this is not the old code"
    for repository in (folder / "shop/.git", *folder.glob("data/sessions/*/work/.git")):
        shutil.rmtree(repository / "logs")  # They name this machine's paths.
    with tarfile.open(HERE / "cli.tar.gz", "w:gz") as archive:
        for name in ("shop", "data", "turnkeep.db"):
            archive.add(folder / name, name, filter=anonymous)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary:
        asyncio.run(main(Path(temporary)))
