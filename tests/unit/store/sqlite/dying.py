"""Leaves a SQLite file as a crash would."""

import subprocess
import sys

from tests.support.outside import ROOT


def run_and_die(code):
    """Runs the code in another process, which then ends with no clean-up."""
    script = f"import asyncio, os, sqlite3\nasync def main():\n {code}; os._exit(0)\n"
    subprocess.run([sys.executable, "-c", script + "asyncio.run(main())"], check=True, cwd=ROOT)
