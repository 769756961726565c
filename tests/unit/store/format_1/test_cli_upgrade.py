"""A CLI's session whose log and files the first release wrote. `make_cli.py` says what it did."""

import json
import shutil
import tarfile
from pathlib import Path

from tests.support.fake_backend import ENVIRON, section
from turnkeep_server.engine import quotas

TOML = '[workspaces.shop]\ngit = "./shop"\n' + section()
LOOK = """
seen = subprocess.getoutput("git log --format=%s; git fsck --no-dangling; ls; cat ~/.claude/*/*/*")
say(json.dumps([seen, sys.argv[-1]]))
"""


async def test_it_goes_on_where_its_files_are_and_can_then_move(serve, tmp_path, monkeypatch):
    monkeypatch.setattr(quotas, "SECONDS_BEFORE_MOVING", 0.05)
    with tarfile.open(Path(__file__).with_name("cli.tar.gz")) as archive:
        archive.extractall(tmp_path, filter="data")
    for folder in (tmp_path / "data", tmp_path / "elsewhere"):
        store = f"sqlite:///{tmp_path}/turnkeep.db"
        server = await serve(TOML, environ=ENVIRON, store=store, data_dir=str(folder))
        (session,) = (await server.api.ListSessions()).sessions
        before = await server.api.wait(session.session_id)
        result = await server.api.run(LOOK, session_id=session.session_id)
        seen, last_argument = json.loads(result.output)
        assert seen.startswith('mine\nfiles\nloose\nnew\n["keep_transcript()')
        assert last_argument == f"--resume={before.backend_session_id}"
        assert [each.path for each in result.changes.files] == ["loose", "new", "old"]
        patches = [
            await server.api.blob(session.session_id, each.changes.patch_blob_id)
            for each in (before, result)
        ]
        assert patches[0] == patches[1]
        await server.stop()
        shutil.rmtree(folder)
