"""The examples of docs/guides/http/openai.md."""

import re

from tests.support.outside import ROOT


async def test_the_programs_print_what_the_page_says(serve, turnkeep):
    server = await serve(http_listen="127.0.0.1:0")
    page = (ROOT / "docs/guides/http/openai.md").read_text()
    program = "".join(re.findall(r"```python\n(.*?)```", page, re.S))
    program = program.replace("http://127.0.0.1:50080", server.url)
    ended = await turnkeep.end(await turnkeep.start(program, program=["-c"]))
    assert ended.out.splitlines() == [
        "echo: Name three rivers.",
        "echo: Which is longest?",
        "echo: Write a poem.",
    ]
