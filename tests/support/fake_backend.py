"""Settings that put `fake_cli.py` in the place of an agent CLI."""

import json
import os
import sys
from pathlib import Path

FAKE = [sys.executable, "-I", "-S", str(Path(__file__).with_name("fake_cli.py"))]
SECRET = 'sk-"very"-secret'
ENVIRON = {"PATH": os.environ["PATH"], "KEY": SECRET, "DATABASE_URL": "postgresql://private"}


def section(kind="claude-code", name="fake", **env):
    command = [*FAKE, "--acp"] if kind == "acp" else FAKE
    lines = [f"[backends.{name}]", f'kind = "{kind}"', f"command = {json.dumps(command)}"]
    lines += ['pass_env = ["KEY"]', *(f"env.{key} = {json.dumps(v)}" for key, v in env.items())]
    return "\n".join([*lines, ""])
