"""The calls with curl in the README and docs/guides/http.md."""

import asyncio
import json
import os
import re
import shutil

from tests.support.outside import ROOT, missing


async def test_the_calls_run_as_written(serve):
    if not shutil.which("curl", path=os.defpath):
        missing("curl is not installed; scripts/install-test-tools installs it")
    server = await serve(http_listen="127.0.0.1:0")
    for page in ("README.md", "docs/guides/http.md"):
        [call] = re.findall(r"```sh\n(curl .*?)```", (ROOT / page).read_text(), re.DOTALL)
        assert "http://127.0.0.1:50080" in call
        shell = await asyncio.create_subprocess_shell(
            call.replace("http://127.0.0.1:50080", server.url),
            env={"PATH": os.defpath},
            stdout=asyncio.subprocess.PIPE,
        )
        answer = json.loads((await shell.communicate())[0])
        assert answer["result"]["output"] == "echo: Name three rivers."
