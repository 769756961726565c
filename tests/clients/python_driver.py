"""Installs turnkeep-client alone, into an environment of its own."""

import shutil
import subprocess
import sys
from pathlib import Path

from tests.support.outside import ROOT


def build(folder):
    shutil.copy(Path(__file__).parent / "python/scenario.py", folder)
    return [_python(folder), "-I", str(folder / "scenario.py")]


def example(folder):
    return [_python(folder), "-I", str(folder / "clients/python/example.py")]


def _python(folder):
    ignore = shutil.ignore_patterns("__pycache__")
    shutil.copytree(ROOT / "clients/python", folder / "clients/python", ignore=ignore)
    uv = [sys.executable, "-m", "uv", "--quiet", "--native-tls"]
    python = str(folder / "venv/bin/python")
    subprocess.run([*uv, "venv", "--python", sys.executable, "venv"], cwd=folder, check=True)
    install = ["pip", "install", "--python", python, "-c", ROOT / "constraints.txt"]
    subprocess.run([*uv, *install, "./clients/python"], cwd=folder, check=True)
    return python
