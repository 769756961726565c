"""examples/support, and the examples in docs/guides/agents.md."""

import asyncio
import os
import re
import sys

from tests.support.outside import ROOT
from tests.support.plans import ask, calling, plan, use
from tests.support.servers import PYTHONPATH, Process

SUPPORT = ROOT / "examples/support"
MANUAL = (ROOT / "docs/guides/agents.md").read_text()


async def python(*arguments, typed=""):
    program = await asyncio.create_subprocess_exec(
        sys.executable,
        *arguments,
        env={"PYTHONPATH": PYTHONPATH},
        stdin=asyncio.subprocess.PIPE,
        stdout=asyncio.subprocess.PIPE,
    )
    out, _ = await program.communicate(typed.encode())
    assert program.returncode == 0
    return out.decode()


async def test_the_support_agent_refunds_an_order_once_allowed(model, store_url):
    environ = model.environ | {"PATH": os.path.dirname(sys.executable)}
    server = Process(SUPPORT / "turnkeep.toml", environ, store_url)
    try:
        await server.start()
        script = (SUPPORT / "ask.py", "--server", server.address)
        question = plan(
            use("find_order", number=7),
            use("find_order", number=8),
            ask("policy", plan(use("kb.read_policy", topic="refunds"))),
            use("refund", number=7),
        )
        denied = await python(*script, question, typed="n\n")
        for part in ("kettle", "no order 8", "within 30 days", "was denied"):
            assert part in denied
        allowed = await python(*script, plan(use("refund", number=7)), typed="y\n")
        assert allowed == 'Allow refund {"number": 7}? [y/N] Refunded $39.00.\n'
        assert await python(*script, "Use 4242-4242-4242-4242") == "echo: Use [card]\n"
    finally:
        await server.close()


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
