"""The examples of docs/guides/usage-and-search.md."""

import csv
import re

from tests.support.manuals import examples
from tests.support.outside import ROOT

PAGE = "guides/usage-and-search.md"
PRICES = "[providers.openai]\nprices = { priced = { input = 1, output = 2 } }\n"


async def test_the_program_and_the_commands_run(serve, turnkeep):
    server = await serve(PRICES)
    turnkeep.environ["TURNKEEP_SERVER"] = server.address
    source = re.search(r"```python\n(.*?)```", (ROOT / "docs" / PAGE).read_text(), re.S)[1]
    program = await turnkeep.start(
        source.replace("127.0.0.1:50051", server.address), program=["-c"]
    )
    assert await program.stdout.read() == b"acme 1 5\n"
    formula = ' =1+1,"\n\x1b'
    await server.api.run(config={"model": "openai:priced"}, labels={"customer": formula})

    [commands] = examples(PAGE, "Add up tokens and cost")
    lines = (await turnkeep.shell(commands)).out.splitlines()
    assert {line.split()[-1] for line in lines[1:3]} == {"unpriced", "$0.000020"}
    costs = {row["label:customer"]: row["cost_usd"] for row in csv.DictReader(lines[3:])}
    assert costs == {"acme": "unpriced", "' =1+1,\"\\n\\x1b": "0.000020"}

    [command] = examples(PAGE, "Find a session")
    _, found = (await turnkeep.shell(command)).out.splitlines()
    assert found.split()[0] == (await server.api.ListSessions()).sessions[-1].session_id
