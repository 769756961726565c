"""The examples of docs/guides/http/mcp.md and a2a.md."""

import re

from tests.support.outside import ROOT


async def test_each_program_prints_the_answer(serve, turnkeep):
    server = await serve(http_listen="127.0.0.1:0")
    pages = "".join((ROOT / f"docs/guides/http/{name}.md").read_text() for name in ("mcp", "a2a"))
    program = "".join(re.findall(r"```python\n(.*?)```", pages, re.S))
    program = program.replace("http://127.0.0.1:50080", server.url)
    ended = await turnkeep.end(await turnkeep.start(program, program=["-c"]))
    assert ended.out.splitlines() == ["echo: Name three rivers."] * 2
