"""The examples of docs/guides/time.md."""

import re
from asyncio.subprocess import PIPE

from tests.support.outside import ROOT
from tests.support.plans import calling
from tests.support.scripted import Say


def blocks(language):
    page = (ROOT / "docs/guides/time.md").read_text()
    return re.findall(rf"```{language}\n(.*?)```", page, re.DOTALL)


async def test_the_examples_do_what_the_page_says(serve, model, turnkeep):
    server = await serve("".join(blocks("toml")))
    turnkeep.environ["TURNKEEP_SERVER"] = server.address
    later, asking, background, commands = (
        each.replace("127.0.0.1:50051", server.address) for each in blocks("python") + blocks("sh")
    )

    async def printed(program, typed=b""):
        process = await turnkeep.start(program, program=["-c"], stdin=PIPE)
        return (await turnkeep.end(process, typed)).out

    assert await printed(later) == "Withdrawn: True\n"
    shown = (await turnkeep.shell(commands)).out
    assert f"delayed  {shown.split()[1]} at " in shown

    model.script(calling("ask_user", question="Which order?"), Say("Done."))
    assert await printed(asking, b"7\n") == "Which order? Done.\n"
    assert model.requests[-1].messages[-1].text == "7"

    model.script(calling("refund"), Say("I have asked."), Say("Not yet."))
    assert (
        await printed(background) == "I have asked.\nNot yet.\nWaiting for approval: ['refund']\n"
    )
