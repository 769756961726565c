"""The example of docs/guides/replays.md."""

import re

from tests.support.outside import ROOT
from tests.support.scripted import Say


async def test_the_program_runs(server, model, turnkeep):
    page = (ROOT / "docs/guides/replays.md").read_text()
    source = re.search(r"```python\n(.*?)```", page, re.S)[1]
    model.script(Say("On its way."), Say("Good news: on its way!"))
    program = await turnkeep.start(
        source.replace("127.0.0.1:50051", server.address), program=["-c"]
    )
    printed = (await program.stdout.read()).decode()
    assert printed == f"True {model.requests[0].model}\nOn its way.\nGood news: on its way!\n"
    assert [each.system for each in model.requests] == ["Be brief.", "Be warm."]
