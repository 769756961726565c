import asyncio
import os
import sys

import pytest

from tests.support.command import Ended
from turnkeep_server.cli.main import main


@pytest.fixture
def operate(monkeypatch, capsys):
    """`await operate(server, "show", ...)` runs a command in this process, which is quicker."""
    for name in os.environ:
        if name.startswith("TURNKEEP_"):
            monkeypatch.delenv(name)

    def status():
        try:
            main()
        except SystemExit as ending:
            return ending.code
        return 0

    async def call(server, *arguments):
        monkeypatch.setenv("GRPC_VERBOSITY", "NONE")
        monkeypatch.setenv("TURNKEEP_SERVER", server.address)
        monkeypatch.setattr(sys, "argv", ["turnkeep", *map(str, arguments)])
        capsys.readouterr()
        return Ended(await asyncio.to_thread(status), *capsys.readouterr())

    return call
