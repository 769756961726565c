"""docs/tutorial.md, followed as a reader would, after its install step and on a scripted model."""

import asyncio
import contextlib
import os
import re
import signal
import socket
import sys

from tests.support.outside import ROOT
from tests.support.scripted import Say, Use
from tests.support.servers import MODEL, PYTHONPATH

PAGE = (ROOT / "docs/tutorial.md").read_text()
STEP = r"Save it as `(\S+)`:\n\n```\w+\n(.*?)```|```sh\n(.*?)```"
PASTED = r"$(turnkeep approvals | grep -o 'call[_-][[:alnum:]_-]*' | head -n 1)"


def as_script(address):
    steps = [
        commands or f"cat > {name} <<'END'\n{text}END\n"
        for name, text, commands in re.findall(STEP, PAGE, re.DOTALL)
    ]
    return "".join(steps).replace("127.0.0.1:50051", address).replace("paste-the-id-here", PASTED)


async def follow(folder, environ):
    with socket.create_server(("127.0.0.1", 0)) as free:
        address = f"127.0.0.1:{free.getsockname()[1]}"
    command = folder / "turnkeep"
    command.write_text('#!/bin/sh\nexec python -m turnkeep_server.cli "$@"\n')
    command.chmod(0o755)
    path = os.pathsep.join([str(folder), os.path.dirname(sys.executable), os.environ["PATH"]])
    reaching = {"TURNKEEP_LISTEN": address, "TURNKEEP_SERVER": address}
    shell = await asyncio.create_subprocess_exec(
        *("sh", "-ec", as_script(address)),
        cwd=folder,
        env={"PATH": path, "PYTHONPATH": PYTHONPATH} | reaching | environ,
        stdout=asyncio.subprocess.PIPE,
        start_new_session=True,
    )
    try:
        out, _ = await shell.communicate()
    finally:
        with contextlib.suppress(ProcessLookupError):
            os.killpg(shell.pid, signal.SIGKILL)
    assert shell.returncode == 0, out.decode()
    return out.decode()


async def test_the_refund_is_made_once_across_the_crash(model, tmp_path):
    model.script(Say(calls=[Use("refund", {"order": 7})]), Say("It is refunded."))
    out = await follow(tmp_path, model.environ | {"TURNKEEP_MODEL": MODEL})
    assert re.search(r"it prints `(Waiting.*?)`", PAGE)[1] in out
    assert "Answer: It is refunded.\nrefunded order 7\n" in out
    assert (tmp_path / "refund-agent/refunds.txt").read_text() == "refunded order 7\n"
    assert len(model.requests) == 2
