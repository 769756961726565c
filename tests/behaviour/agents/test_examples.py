"""examples/support, and the examples in docs/guides/agents.md."""

import asyncio
import os
import re
import shutil
import sys

from tests.support.calls import kind
from tests.support.outside import ROOT
from tests.support.plans import ask, calling, plan
from tests.support.scripted import Say, Use
from tests.support.servers import PYTHONPATH, Process

SUPPORT = ROOT / "examples/support"
MANUAL = (ROOT / "docs/guides/agents.md").read_text()


async def python(*arguments):
    program = await asyncio.create_subprocess_exec(
        sys.executable,
        *arguments,
        env={"PYTHONPATH": PYTHONPATH},
        stdout=asyncio.subprocess.PIPE,
    )
    out, _ = await program.communicate()
    assert program.returncode == 0
    return out.decode()


async def test_the_support_examples_readme_runs(model, store_url, turnkeep):
    readme = (SUPPORT / "README.md").read_text()
    _, talk, show, schedule, private, change = re.findall(r"```sh\n(.*?)```", readme, re.DOTALL)
    lookups = [Use("find_order", {"number": number}) for number in (7, 8)]
    model.script(
        calling("ask_user", question="Which order?"),
        Say(calls=lookups),
        calling("agent:policy", task="May I refund it?"),
        calling("kb.read_policy", topic="refunds"),
        Say("Yes."),
        calling("refund", number=7),
        Say("I have asked my manager."),
        Say("Not yet."),
        calling("follow_up", after_seconds=172_800, note="Did the money arrive?"),
        Say("It is refunded."),
        calling("list_refunds"),
        Say("One kettle."),
    )
    environ = model.environ | {"PATH": os.path.dirname(sys.executable)}
    server = Process(SUPPORT / "turnkeep.toml", environ, store_url)
    try:
        await server.start()
        turnkeep.environ["TURNKEEP_SERVER"] = server.address
        for name in ("support.toml", "cases.toml"):
            shutil.copy(SUPPORT / name, turnkeep.folder)
        customer = f'"$0" {SUPPORT / "ask.py"} --server {server.address}'
        said = (await turnkeep.shell(talk.replace("python ask.py", customer))).out
        assert said.endswith("current\nWhich order?\nI have asked my manager.\nNot yet.\n")

        program = [SUPPORT / "desk.py", "--server", server.address]
        desk = await turnkeep.start(program=program, stdin=asyncio.subprocess.PIPE)
        assert b"'Which order?'" in await desk.stdout.readuntil(b"[y/N] ")
        desk.stdin.write(b"y\n")
        await desk.stdout.readuntil(b"customer-ann: 'It is refunded.'")
        assert "(follow-up)" in (await turnkeep.shell(show)).out
        await turnkeep.shell(schedule)
        await desk.stdout.readuntil(b"digest: 'One kettle.'")
        model.script(calling("memory", action="save", text="Goes by Annie."), Say("I promise."))
        said = (await turnkeep.shell(private.replace("python ask.py", customer))).out
        assert said.startswith("I cannot promise that") and "Goes by Annie." in said
        assert "Annie" not in (await turnkeep.shell("turnkeep memories ann")).out
        heard = "".join(each.body.decode() for each in model.requests)
        assert "kettle" in model.requests[-3].messages[-1].text
        await a_bad_prompt_is_caught_and_rolled_back(change, server.api, model, turnkeep)
    finally:
        await server.close()
    for part in ("no order 8", "within 30 days", "Refunded $39.00.", "My card is [card]."):
        assert part in heard


def support_agent(received):
    """It asks about the policy only while its prompt tells it to."""
    number = int(re.search(r"order (\d)", received.last_user_text)[1])
    steps = [calling("find_order", number=number)]
    is_careful = "Ask the policy agent" in received.system
    if is_careful:
        steps.append(calling("agent:policy", task=f"May order {number} be refunded?"))
    if number == 7 or not is_careful:
        steps += [calling("refund", number=number), Say("I have asked for the refund.")]
    steps.append(Say("It is more than 30 days old."))
    return steps[sum(each.role == "tool" for each in received.messages)]


async def a_bad_prompt_is_caught_and_rolled_back(commands, api, model, turnkeep):
    model.respond = support_agent
    changed = await turnkeep.shell(commands)
    assert changed.err == "2 regressed.\n"
    assert 'called refund {"number": 8}, which was not recorded' in changed.out
    assert "did not make the recorded call to agent:policy" in changed.out
    assert changed.out.endswith("support: version 1 is current\n")
    after = await turnkeep("replay", "--cases", "cases.toml", "--json")
    assert [(e["verdict"], e["new"]["agent_version"]) for e in after.objects] == [
        ("passed", "1")
    ] * 2

    replays = (await api.ListSessions(replays=True)).sessions
    kinds = {kind(event) for each in replays for event in await api.log(each.session_id)}
    assert len(replays) == 4 and "tool_finished" in kinds
    assert not kinds & {"tool_started", "tool_backgrounded", "approval_requested"}
    model.script(calling("list_refunds"), Say("Done."))
    refunded = (await api.run("Which?", config={"agent_id": "digest"})).tool_results[0].content
    assert "kettle" in refunded and "toaster" not in refunded


async def test_the_manuals_agents_start(serve, model):
    (toml,) = re.findall(r"```toml\n(.*?)```", MANUAL, re.DOTALL)
    result = await (await serve(toml)).api.run(plan(ask("researcher", "hi")))
    assert (result.output, model.requests[1].tools) == ("echo: hi", ["search"])


async def test_the_manuals_programs_run(server, model):
    source = MANUAL.replace("127.0.0.1:50051", server.address)
    team, fork = re.findall(r"```python\n(.*?)```", source, re.DOTALL)
    assert await python("-c", fork) == "echo: Offer a repair instead.\n"
    model.script(calling("message_peer", to="editor", message="A title?"))
    assert await python("-c", team) == "Your message was delivered to editor.\n"
