import re

import pytest

from tests.support.outside import ROOT
from tests.unit.tools.calling import call
from turnkeep_server.base.errors import SetupError
from turnkeep_server.config.load import load_config

URL = '[mcp.kb]\nurl = "http://127.0.0.1:1/mcp"\n'


@pytest.mark.parametrize(
    ("toml", "words"),
    [
        ('[tools."a.b"]\npython = "m:f"', "tools: the name 'a.b' must be"),
        ('[mcp."k*"]\ncommand = ["x"]', "mcp: the name 'k*' must be"),
        ('[tools.message_peer]\npython = "m:f"', "tools.message_peer: that is the name of"),
        ('[tools.f]\npython = "shop.refund"', 'tools.f.python: must be "module:function"'),
        ('[tools.f]\npython = "shop.py:refund"', 'tools.f.python: must be "module:function"'),
        ('[tools.f]\npython = "absent:f"', "tools.f.python: cannot import absent:f"),
        ('[tools.f]\npython = "m:f"\ntimeout = 0', "tools.f.timeout: must be more than 0"),
        ("[mcp.kb]", "mcp.kb: set either command or url"),
        (URL + 'command = ["x"]', "mcp.kb: set either command or url"),
        ("[mcp.kb]\ncommand = []", "mcp.kb.command: must name a program"),
        ('[mcp.kb]\ncommand = "kb --stdio"', "mcp.kb.command: expected"),
        ('[mcp.kb]\nurl = "localhost:80"', "mcp.kb.url: must be an http"),
        ('[mcp.kb]\nurl = "http://localhost:port"', "mcp.kb.url: not a valid address"),
        (URL + 'env = { A = "b" }', "mcp.kb.env: applies only to a server with a command"),
        (URL + 'headers_env = { a = "UNSET" }', "mcp.kb.headers_env.a: the variable UNSET is not"),
        (URL + 'headers_env = { a = "LINES" }', "mcp.kb.headers_env.a: a header must be printable"),
        ('[mcp.kb]\ncommand = ["x"]\npass_env = ["UNSET"]', "mcp.kb.pass_env: the variable UNSET"),
    ],
)
async def test_a_bad_setting_stops_start_up_and_is_named(toolbox, toml, words):
    with pytest.raises(SetupError, match=re.escape(words)):
        await toolbox(toml, environ={"LINES": "a\nb"})


async def test_the_manuals_examples_work(toolbox, tmp_path):
    manual = (ROOT / "docs/guides/tools.md").read_text()
    python_tool, mcp_servers = re.findall(r"```toml\n(.*?)```", manual, re.DOTALL)[:2]
    box = await toolbox(python_tool, source=re.search(r"```python\n(.*?)```", manual, re.DOTALL)[1])
    assert '"customer":9007199254740993' in (await call(box, "refund", order=7, cents=5)).content
    assert (await call(box, "refund", order=7, cents=10**6)).content.startswith("Refunds over")
    (tmp_path / "mcp.toml").write_text(mcp_servers)
    assert load_config({}, tmp_path / "mcp.toml").mcp["files"].folder == str(tmp_path)
