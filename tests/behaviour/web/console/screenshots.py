"""Makes the README's picture: `python -m tests.behaviour.web.console.screenshots [FOLDER]`.

With a folder, it also writes every page there, wide and narrow, light and dark.
"""

import asyncio
import sys
import tempfile
from pathlib import Path

from PIL import Image

from tests.behaviour.web.console.browser import chromium
from tests.support.calls import tool
from tests.support.outside import ROOT
from tests.support.plans import calling
from tests.support.scripted import Fail, Say, ScriptedModel, Use
from tests.support.servers import InProcess, write_config

TOML = "[providers.openai.prices.scripted]\ninput = 3\noutput = 15\n"
ANSWER = """Order **1042** arrived on Monday, and can be returned.

| Item | Price |
|---|---|
| Steel kettle | $49.00 |
| Tea towel | $6.50 |"""
LOOKS = [(1280, 760, "light"), (1280, 760, "dark"), (390, 760, "light"), (390, 760, "dark")]


async def fill(api, model):
    """Gives the id of a session that waits for an approval."""
    config = {"client_tools": [tool("find_order"), tool("refund")], "require_approval": ["refund"]}
    for prompt in "Help with orders.", "Help with orders.\nAsk before any refund.":
        config["system_prompt"] = prompt
        await api.PutAgent(agent_id="support", description="Helps shoppers.", config=config)
    support = {"agent_id": "support"}
    refund = Use("refund", {"order": 1042, "cents": 4900})
    model.script(
        Say("We open at nine.", usage=(640, 12, 0, 0)),
        Fail(401),
        calling("find_order", order=1042),
        Say(ANSWER, usage=(1210, 64, 0, 0)),
        Say("I am sorry. I will refund the kettle.", calls=[refund], usage=(1380, 41, 0, 0)),
    )
    await api.run("When do you open?", config=support, session_key="Opening hours", user_id="ben")
    await api.run("Summarise the week.", session_key="Weekly report", labels={"team": "sales"})
    named = {"session_key": "A leaking kettle", "user_id": "ana", "config": support}
    asked = await api.run("What was in order 1042?", **named)
    await api.answer(asked.session_id, asked.pending_tool_calls[0], '{"items": 2}')
    await api.wait(asked.session_id)
    await api.run("The kettle leaks. Can I have my money back?", **named)
    schedule = {"schedule_id": "weekly", "cron": "@weekly", "request": {"task": "Report."}}
    await api.PutSchedule(schedule=schedule)
    return asked.session_id


async def shoot(do, url, text, look, path):
    await do(
        """await page.setViewportSize({width: look[0], height: look[1]});
        await page.emulateMedia({colorScheme: look[2]}); await page.goto(url); await see(text);
        await page.locator('.loading').first().waitFor({state: 'detached'});
        await page.screenshot({path});""",
        url=url,
        text=text,
        look=look,
        path=str(path),
    )


async def main(do, scratch, folder):
    async with ScriptedModel() as model:
        config, store = write_config(scratch / "a.toml", TOML), f"sqlite:///{scratch}/turnkeep.db"
        server = await InProcess(config, model.environ, store, http_listen="127.0.0.1:0").start()
        try:
            session = f"sessions/{await fill(server.api, model)}"
            await shoot(do, f"{server.url}/#/{session}", "I am sorry", LOOKS[0], scratch / "a.png")
            picture = Image.open(scratch / "a.png").convert("RGB")
            picture.save(ROOT / "docs/guides/console.webp", quality=80, method=6)
            pages = {
                session: "I am sorry",
                "sessions": "Weekly report",
                "approvals": "Agent said",
                "playground": "Talk to an agent",
                "agents": "Helps shoppers",
                "agents/support/config": "System prompt",
                "agents/support/versions": "+Ask before",
                "agents/support/replay": "We open",
                "operations/usage": "Latest failures",
                "operations/schedules": "So far",
                "operations/webhooks": "No failed",
                "operations/users?user=ana": "No memories",
            }
            for number, (page, text) in enumerate(pages.items() if folder else ()):
                for look in LOOKS:
                    path = folder / f"{look[0]}-{look[2]}-{number:02}.png"
                    await shoot(do, f"{server.url}/#/{page}", text, look, path)
            await do("await page.goto('about:blank')")
        finally:
            await server.close()


if __name__ == "__main__":
    with chromium() as do, tempfile.TemporaryDirectory() as scratch:
        asyncio.run(main(do, Path(scratch), Path(sys.argv[1]).resolve() if sys.argv[1:] else None))
