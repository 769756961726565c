"""The examples of docs/guides/memory.md."""

import re

from tests.support.manuals import examples
from tests.support.outside import ROOT
from tests.support.plans import calling
from tests.support.scripted import Say

PAGE = "guides/memory.md"


def block(language):
    return re.search(rf"```{language}\n(.*?)```", (ROOT / "docs" / PAGE).read_text(), re.S)[1]


async def test_the_program_and_the_commands_run(serve, model, turnkeep):
    server = await serve(block("toml"))
    turnkeep.environ["TURNKEEP_SERVER"] = server.address
    fact = "Is allergic to \x1b[2Jpeanuts"
    model.script(calling("memory", action="save", text=fact), Say("Noted."), Say("Soup."))
    source = block("python").replace("127.0.0.1:50051", server.address)
    program = await turnkeep.start(source, program=["-c"])
    assert (await program.stdout.read()).decode() == f"Soup.\n{[fact]}\n"
    assert "peanuts" in model.requests[-1].messages[0].text

    [commands] = examples(PAGE, "See and delete memories")
    _, listed, _, found = (await turnkeep.shell(commands)).out.splitlines()
    assert listed == found
    assert re.fullmatch(r"mem_\w+ .* Is allergic to [^\x1b]*peanuts", listed)
    deleted = await turnkeep("memories", "ana", "--delete", listed.split()[0], "--json")
    assert deleted.objects == [{"deleted": True}]

    [command] = examples(PAGE, "Erase a user")
    said = (await turnkeep.shell(command)).out
    assert said == "ana: erased (sessions: 2, memories: 0, schedules: 0)\n"
