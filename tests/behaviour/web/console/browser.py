"""One Chromium, for the console's tests and its screenshots."""

import asyncio
import contextlib
import json
import shutil
import subprocess
from pathlib import Path

from tests.support.outside import ROOT, TOOLS, missing

CONSOLE = ROOT / "clients/console"


@contextlib.contextmanager
def chromium():
    """Gives a function that runs JavaScript with the steps of chromium.js, and returns its value.

    It fails if the page throws, breaks its content security policy, calls another host, or fails
    an `audit()` of accessibility.
    """
    program = shutil.which("chromium") or missing("Chromium is not installed")
    packages, axe = TOOLS / "pages/node_modules", CONSOLE / "node_modules/axe-core/axe.min.js"
    if not (packages.exists() and axe.exists()):
        missing("run scripts/install-test-tools and clients/console/check first")
    subprocess.run([CONSOLE / "build"], check=True)
    command = ["node", Path(__file__).with_name("chromium.js"), program, packages, axe]
    with subprocess.Popen(
        command, text=True, stdin=subprocess.PIPE, stdout=subprocess.PIPE
    ) as node:

        def exchange(source):
            print(json.dumps(source), file=node.stdin, flush=True)
            return json.loads(node.stdout.readline())

        async def run(source, **values):
            names = "".join(f"const {name} = {json.dumps(each)};" for name, each in values.items())
            answer = await asyncio.to_thread(exchange, names + source)
            assert not answer["faults"], "\n".join(answer["faults"])
            return answer["value"]

        yield run
