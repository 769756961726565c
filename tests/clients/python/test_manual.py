"""The examples in the client's docs, run as programs."""

import asyncio
import re
import sys
from pathlib import Path

import pytest

from tests.support.scripted import Say, Use
from turnkeep import v1
from turnkeep.client import TurnOptions

ROOT = Path(__file__).parents[3]
MANUAL = (ROOT / "docs/guides/python-client.md").read_text()
README = (ROOT / "clients/python/README.md").read_text()
EXAMPLES = [
    *re.findall(r"```python\n(.*?)```", MANUAL + README, re.DOTALL),
    (ROOT / "clients/python/example.py").read_text(),
]
ARGUMENTS = {"refund": {"order": 7}, "stock": {"item": "kettle"}}


@pytest.mark.parametrize("source", EXAMPLES, ids=range(len(EXAMPLES)))
async def test_the_example_runs(server, model, source):
    def respond(received):
        if received.tools and len(received.messages) == 1:
            return Say(calls=[Use(name, ARGUMENTS[name]) for name in received.tools])
        if b"length_km" in received.body:
            return Say('{"name": "Nile", "length_km": 6650}')
        return Say("An answer.")

    model.respond = respond
    program = await asyncio.create_subprocess_exec(
        sys.executable,
        "-c",
        source.replace("127.0.0.1:50051", server.address),
        stdout=asyncio.subprocess.PIPE,
        stderr=asyncio.subprocess.PIPE,
    )
    out, err = await program.communicate()
    assert (program.returncode, err.decode()) == (0, "")
    assert out
    assert model.requests


def test_every_field_of_a_turn_is_a_documented_option():
    fields = {*v1.RunRequest.DESCRIPTOR.fields_by_name, *v1.AgentConfig.DESCRIPTOR.fields_by_name}
    assert fields - {"task", "client_tools"} <= TurnOptions.__annotations__.keys()
    assert [name for name in TurnOptions.__annotations__ if f"`{name}`" not in MANUAL] == []
