"""Installs turnkeep-client alone, into an environment of its own."""

import shutil
import subprocess
import sys

from tests.clients.languages.programs import Commands
from tests.support.outside import ROOT


def build(folder):
    ignore = shutil.ignore_patterns("__pycache__")
    client = shutil.copytree(ROOT / "clients/python", folder / "clients/python", ignore=ignore)
    scenario = shutil.copy(ROOT / "tests/clients/languages/python/scenario.py", folder)
    uv = [sys.executable, "-m", "uv", "--quiet", "--native-tls"]
    python = str(folder / "venv/bin/python")
    subprocess.run([*uv, "venv", "--python", sys.executable, "venv"], cwd=folder, check=True)
    install = ["pip", "install", "--python", python, "-c", ROOT / "constraints.txt"]
    subprocess.run([*uv, *install, "./clients/python"], cwd=folder, check=True)
    return Commands([python, "-I", scenario], [python, "-I", f"{client}/example.py"])
