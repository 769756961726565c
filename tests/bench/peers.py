"""Installs each peer in an environment of its own, at the versions that are measured."""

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
}


def install(name):
    venv, wanted = FOLDER / name, "\n".join(PACKAGES[name])
    stamp = venv / ".installed"
    if stamp.exists() and stamp.read_text() == wanted:
        return
    print(f"Installing {name} in {venv}", file=sys.stderr)
    uv = [sys.executable, "-m", "uv", "--quiet"]
    subprocess.run([*uv, "venv", "--clear", "--python", sys.executable, venv], check=True)
    packages = ["--compile-bytecode", "--python", venv, *PACKAGES[name]]
    subprocess.run([*uv, "pip", "install", *packages], check=True)
    stamp.write_text(wanted)
