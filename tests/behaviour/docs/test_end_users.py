"""The examples of docs/guides/end-users.md."""

import re

from tests.support.outside import ROOT
from turnkeep_server.config.load import load_config

PAGE = (ROOT / "docs/guides/end-users.md").read_text()
SECRET = "a-secret-that-is-long-enough"


def blocks(language):
    return re.findall(rf"```{language}\n(.*?)```", PAGE, re.DOTALL)


async def test_the_programs_and_the_command_run(serve, turnkeep, config_file):
    assert load_config({}, config_file("".join(blocks("toml")))).auth.jwt.user_claim == "sub"
    server = await serve(blocks("toml")[0], environ={"SHOP_TOKEN": SECRET})
    source = "".join(blocks("python")).replace("127.0.0.1:50051", server.address)
    program = await turnkeep.start(source.replace("YOUR_TOKEN", SECRET), program=["-c"])
    assert await program.stdout.read() == b"2\necho: Where is my order?\n"

    turnkeep.environ |= {"TURNKEEP_SERVER": server.address, "TURNKEEP_TOKEN": SECRET}
    mint = re.search("`(turnkeep token .*?)`", PAGE)[1]
    ran = await turnkeep.shell(f"TURNKEEP_TOKEN=$({mint} --ttl 5m) turnkeep run hello")
    assert ran.out.strip() == "echo: hello"
    await turnkeep.shell("turnkeep run --user bo hello")
    for command, rows in {"sessions --user ana": 2 + 2, "turns --user bo": 1}.items():
        assert len((await turnkeep.shell(f"turnkeep {command}")).out.splitlines()) == 1 + rows
