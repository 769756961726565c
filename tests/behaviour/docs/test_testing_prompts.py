"""The examples of docs/guides/testing-prompts.md."""

import json
import re
from xml.etree import ElementTree

from tests.support.manuals import examples
from tests.support.outside import ROOT
from tests.support.plans import calling
from tests.support.scripted import Say

PAGE = "guides/testing-prompts.md"
AGENT = 'system_prompt = "Be kind."\nclient_tools = [{ name = "find_order" }]\n'


def answer(received):
    if "You review" in received.system:
        return Say('{"reason": "It is polite.", "passed": true}')
    if received.messages[-1].text == "Order 7.":
        return calling("find_order", number=7)
    return Say("It left on Monday.")


async def test_the_pages_commands_and_files_work(server, api, model, turnkeep):
    model.respond, folder = answer, turnkeep.folder
    turnkeep.environ["TURNKEEP_SERVER"] = server.address
    await api.PutAgent(agent_id="support", config={"system_prompt": "Be long."})
    fields = {"session_key": "order-7", "labels": {"team": "shop"}}
    turn_id = (await api.run("Where is it?", config={"agent_id": "support"}, **fields)).turn_id
    tried = await turnkeep.shell(*examples(PAGE, "Try a change on past turns"))
    assert tried.out.startswith(f"PASSED {turn_id}\n")
    assert model.requests[-1].system == "Answer in one sentence."

    text = (ROOT / "docs" / PAGE).read_text()
    for name, language in (("cases.toml", "toml"), ("checks.py", "python")):
        (folder / name).write_text(re.search(f"```{language}\n(.*?)```", text, re.DOTALL)[1])
    kept = await turnkeep.shell(*examples(PAGE, "Keep cases in your repository"))
    assert kept.err == "Cases added to cases.toml: 1. Already there: 0.\n2 passed.\n"
    assert "passed a model's judgement (openai:scripted): " in kept.out

    (folder / "support.toml").write_text(AGENT)
    gated = await turnkeep.shell(*examples(PAGE, "Gate a change in CI"))
    assert gated.out.startswith("TOTAL") and gated.out.endswith("version 2 is current\n")
    assert ElementTree.parse(folder / "replay.xml").getroot().get("tests") == "2"
    typed = json.loads((folder / "replay.jsonl").read_text().splitlines()[0])
    checks = ["ending", "tools", "not_pattern", "pattern", "python", "judge"]
    assert [each["check"] for each in typed["findings"]] == checks
    for key in (*typed, *typed["new"], *typed["new"]["calls"][0], *typed["findings"][0]):
        assert f"`{key}`" in text


async def test_an_export_is_imported_as_the_operations_page_says(server, api, turnkeep):
    turnkeep.environ["TURNKEEP_SERVER"] = server.address
    await api.run(session_key="order-7")
    imported = await turnkeep.shell(*examples("guides/operations.md", "Importing"))
    copy = (await api.Status(session_key="order-7-copy")).session
    assert imported.out == f"{copy.session_id}: imported 2 messages\n"
