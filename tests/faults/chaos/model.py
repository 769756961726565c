"""The scripted model's part. A message says what to do: `<name plan>`, as in `<m12 charge>`."""

import asyncio
import random
import re
from itertools import chain

from tests.faults.chaos.agents import SUBAGENT
from tests.support.scripted import Drop, ErrorFrame, Fail, Gate, Say, Use
from turnkeep_server.models.wire.names import wire_name

# The tools that each of a plan's replies calls, before the final answer.
PLANS = {
    "chat": [],
    "essay": [],
    "note": [["note"]],
    "charge": [["charge"]],
    "errands": [["note", "charge", "note"], ["charge"]],
    "serve": [["ship", "fetch"], ["refund"]],
    "farm": [["print", "render", "publish"]],
    "post": [["mail", "archive"]],
    "ask": [["ask_user", "mail"]],
    "remind": [["follow_up"]],
    "delegate": [[SUBAGENT]],
    "crowd": [[SUBAGENT, "ship", SUBAGENT, "render"]],
}
DEEPEST = 2
ORDER = re.compile(r"<(\S+) (\w+)>")


class Pause(Gate):
    def __init__(self, seconds):
        self._seconds = seconds

    async def hold(self):
        await asyncio.sleep(self._seconds)


class Responder:
    def __init__(self, seed):
        self._random = random.Random(f"{seed} model")
        self._status = self._refused_share = 0
        self._replies, self._one_more = 0, asyncio.Event()
        self.broken = asyncio.Lock()

    async def replied(self, count):
        """Returns once it has begun that many replies in all."""
        while self._replies < count:
            self._one_more.clear()
            await self._one_more.wait()

    async def refuse(self, status, seconds, share):
        self._status, self._refused_share = status, share
        await asyncio.sleep(seconds)
        self._refused_share = 0

    def __call__(self, received):
        if self._random.random() < self._refused_share:
            return Fail(self._status, retry_after=self._random.choice([None, None, 2]))
        self._replies += 1
        self._one_more.set()
        name, plan, step = _place_in_plan(received.messages)
        dice = self._random
        pieces = []
        for _ in range(12 if plan == "essay" else 3):
            # No two attempts say the same, so that a mix of two drafts shows.
            pieces += [f"{name}é{dice.randrange(10_000)} ", Pause(dice.uniform(0, 0.15))]
        if dice.random() < 0.06:
            return dice.choice([Fail(503), Say(*pieces, Drop()), Say(*pieces, ErrorFrame())])
        tools = PLANS[plan][step] if step < len(PLANS[plan]) else []
        # A deed follows from the history, so a history that forgot a call would repeat it.
        calls = [_call(tool, f"{name}.{step}.{n}") for n, tool in enumerate(tools)]
        return Say(*pieces, calls=calls)


def _call(tool, deed):
    if tool == "ask_user":
        return Use(tool, {"question": deed})
    if tool == "follow_up":
        return Use(tool, {"after_seconds": 1, "note": f"<{deed} chat>"})
    if tool != SUBAGENT:
        return Use(tool, {"deed": deed})
    # The task follows from the deed, so that one given twice has the same text.
    dice, depth = random.Random(deed), deed.count(".") // 2
    plans = [
        plan for plan, steps in PLANS.items() if depth < DEEPEST or SUBAGENT not in chain(*steps)
    ]
    task = f"<{deed} {dice.choice(plans)}>"
    return Use(wire_name(tool), {"task": task, "conversation": dice.choice("ab")})


def _place_in_plan(messages):
    step = 0
    for message in reversed(messages):
        if message.role == "user" and (orders := ORDER.findall(message.text)):
            return *orders[-1], step
        step += bool(message.calls)
    raise AssertionError("the history holds none of the clients' messages")
