"""Both APIs, with OpenAI's SDK for Node."""

import asyncio
import json
import shutil
from pathlib import Path

from tests.behaviour.web.openai_sdk.steps import sessions
from tests.support.outside import TOOLS, missing
from tests.support.scripted import Drop, Fail, Gate, Say, Use


async def test_the_sdk_for_node_runs_every_kind_of_request(web, model):
    folder, node = TOOLS / "openai_sdk", shutil.which("node")
    if not (node and (folder / "node_modules").exists()):
        missing("OpenAI's SDK for Node is not installed; scripts/install-test-tools installs it")

    def respond(received):
        if received.messages[-1].role == "tool":
            return Say("Three.")
        others = {"wait": Say(Gate()), "fail": Fail(400)}
        usual = Say("Sure.", reasoning="Hm.", calls=[Use("add", {"a": 1})])
        return others.get(received.last_user_text, usual)

    model.script(Say("lost", Drop()))
    model.respond = respond
    script = Path(__file__).with_name("scenarios.mjs")
    process = await asyncio.create_subprocess_exec(
        node, script, folder, f"{web.url}/v1", env={}, stdout=asyncio.subprocess.PIPE
    )
    seen = json.loads((await process.communicate())[0])
    rejoined = seen.pop("rejoined")
    assert (rejoined[0], rejoined[-1]) == ("response.output_item.added", "response.completed")
    assert seen == {
        "first": ["Sure.", '{"a": 1}'],
        "second": "Three.",
        "cancelled": "cancelled",
        "deleted": 404,
        "chat": "Three.",
        "failed": "provider_rejected",
        "models": ["default"],
    }
    assert len(await sessions(web)) == 3
