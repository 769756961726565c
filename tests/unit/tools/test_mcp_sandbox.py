"""An MCP command that opts in to the sandbox."""

import json
import sys

import pytest

from tests.support.mcp_servers import FAULTY_SERVER
from tests.support.sandboxes import MECHANISMS, using


@pytest.mark.parametrize("kind", MECHANISMS)
async def test_it_reads_its_folder_but_no_secret_and_writes_where_allowed(kind, toolbox, tmp_path):
    (tmp_path / "out").mkdir()
    (tmp_path / "notes").write_text("notes")
    (tmp_path / ".env").write_text("secret")
    script = 'cat notes .env *.toml > out/seen; echo changed > notes; cd out; exec "$0" -S "$1"'
    command = ["sh", "-c", script, sys.executable, str(FAULTY_SERVER)]
    grants = f'{{ write = ["out"], read = {json.dumps([sys.prefix, sys.base_prefix])} }}'
    box = await toolbox(
        f"{using(kind)}[mcp.kb]\ncommand = {json.dumps(command)}\nsandbox = {grants}"
    )
    assert await box.offered(["kb.*"])
    assert (tmp_path / "out/seen").read_text() == (tmp_path / "notes").read_text() == "notes"
