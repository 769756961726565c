"""The examples of docs/guides/versions.md."""

import re

from tests.support.manuals import examples
from tests.support.outside import ROOT
from turnkeep import v1
from turnkeep_server.cli.operator.agent_files import as_toml, read_agent

PAGE = "guides/versions.md"


async def test_an_agent_is_put_compared_rolled_back_and_pinned(server, model, turnkeep):
    turnkeep.environ["TURNKEEP_SERVER"] = server.address
    [commands] = examples(PAGE, "Store an agent")
    assert (await turnkeep.shell(commands)).out.startswith("support: version 1 is current\n")
    assert model.requests[-1].system == "You work for a shop.\nBe brief."

    [commands] = examples(PAGE, "Change it, and go back")
    said = (await turnkeep.shell(commands)).out
    assert ' You work for a shop.\n-Be brief."""\n+Be thorough."""\n' in said
    assert "support: version 2 is current\nsupport: version 1 is current\n" in said
    assert "\n1 (current)" in said
    (await turnkeep("agents", "rollback", "support")).assert_refused("no version before 1")

    source = re.search(r"```python\n(.*?)```", (ROOT / "docs" / PAGE).read_text(), re.S)[1]
    source = source.replace("127.0.0.1:50051", server.address)
    program = await turnkeep.start(source, program=["-c"])
    assert await program.stdout.read() == b"3\n2\n"


def test_a_version_that_is_shown_reads_back_the_same_and_cannot_steer_a_terminal(tmp_path):
    config = v1.AgentConfig(
        system_prompt='\n"""a\\\n\tb\r\n\x1b[2J\u2028é"',
        temperature=0.25,
        step_mode=False,
        tools=["a", "b.*"],
        client_tools=[{"name": "t", "description": "x\ny", "timeout": {"nanos": 5_000_000}}],
        budget={"max_duration": {"seconds": 90}, "max_total_tokens": 7},
    )
    agent = v1.AgentVersion(description="d", config=config)
    assert all(line.isprintable() for line in as_toml(agent))
    (tmp_path / "agent.toml").write_text("\n".join(as_toml(agent)))
    assert read_agent(tmp_path / "agent.toml") == agent
