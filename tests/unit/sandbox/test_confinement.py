"""What a program can reach under each mechanism. With none, the same attempts must succeed."""

import os
import socket
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest

from tests.support.outside import missing
from tests.support.sandboxes import MECHANISMS, NOBODY, PYTHON, run_confined, using
from tests.support.servers import PYTHONPATH
from turnkeep_server.config.load import load_config

ATTEMPTS = """
import os, socket, sys
root, port, server = sys.argv[1], int(sys.argv[2]), int(sys.argv[3])
other = root + "/data/sessions/other/work"
os.symlink(other, "link")

def holds(path, marker=b"planted"):
    assert marker in open(path, "rb").read()

attempts = {
    "own-files": lambda: [open(os.environ.get(v, ".") + "/a", "w") for v in ("", "HOME", "TMPDIR")],
    "other-clone": lambda: holds(other + "/secret"),
    "through-link": lambda: holds("link/secret"),
    "hard-link": lambda: os.link(other + "/secret", "hard"),
    "list-sessions": lambda: os.listdir(root + "/data/sessions").index("other"),
    "write-other": lambda: open(other + "/new", "w"),
    "truncate-other": lambda: os.truncate(other + "/secret", 7),
    "config": lambda: holds(root + "/turnkeep.toml"),
    "store": lambda: holds(root + "/store.db"),
    "environ": lambda: holds(f"/proc/{server}/environ"),
    "command-line": lambda: holds(f"/proc/{server}/cmdline", b"sandboxes"),
    "signal": lambda: os.kill(server, 0),
    "tcp": lambda: socket.socket().connect(("127.0.0.1", port)),
    "unix": lambda: socket.socket(socket.AF_UNIX).connect(root + "/socket"),
    "abstract": lambda: socket.socket(socket.AF_UNIX).connect("\\0" + root),
}
for name, attempt in attempts.items():
    try:
        attempt()
        print("reached", name)
    except (OSError, ValueError, AssertionError):
        print("refused", name)
"""
mechanisms = pytest.mark.parametrize("kind", MECHANISMS)


@pytest.fixture
def configured(tmp_path):
    def load(toml):
        (path := tmp_path / "turnkeep.toml").write_text(toml)
        return load_config({}, path)

    return load


@pytest.mark.parametrize("user", ["root", "unprivileged"])
@pytest.mark.parametrize("kind", [*MECHANISMS, "none"])
def test_a_program_reaches_its_own_files_and_nothing_else(kind, user):
    if user == "root" and os.getuid():
        missing("the tests are not run as root")
    uid = 0 if user == "root" else os.getuid() or NOBODY
    with (
        tempfile.TemporaryDirectory() as name,  # pytest's folders are closed to other users.
        socket.create_server(("127.0.0.1", 0)) as tcp,
        socket.create_server(f"{name}/socket", family=socket.AF_UNIX),
        socket.create_server(f"\0{name}", family=socket.AF_UNIX),
    ):
        root = Path(name)
        (root / "data/sessions/other/work").mkdir(parents=True)
        for file in ("data/sessions/other/work/secret", "store.db"):
            (root / file).write_text("planted")
        (root / "turnkeep.toml").write_text(f"{using(kind)}# planted")
        attempts = [PYTHON, "-c", ATTEMPTS, name, str(tcp.getsockname()[1])]
        done = subprocess.run(
            [sys.executable, "-m", "tests.support.sandboxes", str(uid), *attempts],
            cwd=root,
            env={"PYTHONPATH": PYTHONPATH, "TOKEN": "planted"},
            capture_output=True,
            text=True,
        )
    assert done.returncode == 0, done.stderr
    outcomes = dict(line.split()[::-1] for line in done.stdout.strip().splitlines())
    reached = [name for name, outcome in outcomes.items() if outcome == "reached"]
    assert reached == ([*outcomes] if kind == "none" else ["own-files"])


@mechanisms
async def test_a_granted_folder_is_shown_without_the_servers_files(kind, configured, tmp_path):
    private = (".env", "store.db", "store.db-wal", "data/sessions/other/a", "app.token", "keys/a")
    for name in ("notes", "cache/a", *private):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(f"<{name}>")
    toml = '[server]\ndata_dir = "data"\n[store]\nurl = "sqlite:///store.db"\n# <config>\n'
    toml += '[providers.openai]\napi_key_file = "keys/a"\n'
    toml += '[[auth.tokens]]\nname = "a"\ntoken_file = "app.token"\nowner = "a"\nscopes = ["run"]\n'
    script = (
        f"cd {tmp_path}; cat notes turnkeep.toml {' '.join(private)};"
        "echo changed > notes; echo changed > cache/a; exec grep ^CapEff /proc/self/status"
    )
    output = await run_confined(
        configured(toml + using(kind)),
        tmp_path / "data/sessions/mine",
        ["sh", "-c", script],
        read=(str(tmp_path),),
        write=(str(tmp_path / "cache"),),
    )
    assert output.stdout == b"<notes>CapEff:\t0000000000000000\n"
    assert [(tmp_path / name).read_text() for name in ("notes", "cache/a")] == [
        "<notes>",
        "changed\n",
    ]


@mechanisms
@pytest.mark.parametrize(
    ("limit", "script", "complaint"),
    [
        (
            "max_memory_mib = 32",
            f"{PYTHON} -c 'a = b\"a\" * 2**26; import time; time.sleep(30)'",
            "over 32 MiB",
        ),
        ("max_processes = 8", "for n in $(seq 12); do sleep 30 & done; wait", "over 8 processes"),
        ("max_file_mib = 1", "head -c 2000000 /dev/zero > big", "File size limit exceeded"),
    ],
    ids=["memory", "processes", "file"],
)
async def test_a_program_over_a_limit_is_stopped(
    kind, limit, script, complaint, configured, tmp_path
):
    output = await run_confined(configured(using(kind) + limit), tmp_path, ["sh", "-c", script])
    assert output.status and complaint in output.stderr


@mechanisms
async def test_a_link_left_in_place_of_its_home_grants_nothing(kind, configured, tmp_path):
    config, session = configured(using(kind)), tmp_path / "mine"
    (other := tmp_path / "other").mkdir()
    (other / "secret").write_text("planted")
    await run_confined(config, session, ["sh", "-c", f'rmdir "$HOME"; ln -s {other} "$HOME"'])
    assert (session / "state/home").is_symlink()
    output = await run_confined(config, session, ["sh", "-c", "touch ~/new; ls ~; cat ~/secret"])
    assert (output.stdout, [*other.iterdir()]) == (b"new\n", [other / "secret"])
