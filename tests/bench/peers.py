"""Installs each peer in an environment of its own, at the versions that are measured."""

import os
import subprocess
import sys

from tests.support.outside import TOOLS

FOLDER = TOOLS / "peers"
_FAST_HTTP = ("uvloop", "httptools")
_OPENAI = "openai==3.76.1"
_LANGCHAIN = ("langchain==1.7.1", "langchain-openai==1.8.11", _OPENAI)
PACKAGES = {
    "agno": ("agno[os,sqlite,openai,psycopg]==3.1.10", _OPENAI, *_FAST_HTTP),
    # Left alone, uv picks an opentelemetry-instrumentation so old that Aegra fails to import.
    "aegra": (
        "aegra-api==0.11.0",
        "opentelemetry-instrumentation>=0.50b0",
        *_LANGCHAIN,
        *_FAST_HTTP,
    ),
    "adk": ("google-adk==2.17.1", _OPENAI, *_FAST_HTTP),
    "langgraph": ("langgraph-cli[inmem]==0.4.40", "langgraph-api==0.16.7", *_LANGCHAIN),
    "agentic-api": ("agentic-api==0.9.0",),
}
# A peer runs on the project's own Python, unless that is older than it needs.
OLDEST_PYTHON = {"aegra": (3, 12)}


def is_installed(name):
    stamp = FOLDER / name / ".installed"
    return stamp.exists() and stamp.read_text() == "\n".join(PACKAGES[name])


def install(name):
    """If it fails, uv has said why, and that peer's runs are skipped."""
    if is_installed(name):
        return
    venv, python, environ = FOLDER / name, sys.executable, os.environ
    if sys.version_info < (oldest := OLDEST_PYTHON.get(name, ())):
        version = ".".join(map(str, oldest))
        # pyenv's shim runs only a version that is selected.
        python, environ = f">={version}", {**environ, "PYENV_VERSION": version}
    print(f"Installing {name} in {venv}", file=sys.stderr)
    uv = [sys.executable, "-m", "uv", "--quiet", "--no-python-downloads"]
    for arguments in (
        ["venv", "--clear", "--python", python, venv],
        ["pip", "install", "--compile-bytecode", "--python", venv, *PACKAGES[name]],
    ):
        if subprocess.run([*uv, *arguments], env=environ).returncode:
            return
    (venv / ".installed").write_text("\n".join(PACKAGES[name]))


def python_version(name):
    lines = (FOLDER / name / "pyvenv.cfg").read_text().splitlines()
    return dict(line.split(" = ", 1) for line in lines)["version_info"]
