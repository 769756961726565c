"""A tool worker behind the same balancer as the clients. Now and then it dies with a call."""

import asyncio
import json

from tests.faults.chaos.agents import QUEUE
from tests.faults.chaos.client import Refused
from tests.faults.chaos.evidence import Effect

# Its call was queued again, or its session was released.
EXPECTED = ("STALE_WORKER_TOKEN", "SESSION_NOT_FOUND")


async def work(name, client, dice, evidence):
    while True:
        try:
            taken = await client.call("PollToolCall", queue=QUEUE, worker_id=name)
            if taken.token:
                await _run(taken, client, dice, evidence)
        except Refused as refusal:
            if refusal.reason not in EXPECTED:
                evidence.surprises.append(f"{name}: {refusal!r}")


async def _run(taken, client, dice, evidence):
    deed = json.loads(taken.call.arguments_json)["deed"]
    evidence.effects.append(Effect(taken.call.name, deed, taken.call.id, taken.session_id))
    if dice.random() < 0.05:
        return
    for _ in range(dice.randint(0, 2)):
        await asyncio.sleep(dice.uniform(0, 0.2))
        if (await client.call("HeartbeatToolCall", token=taken.token)).cancelled:
            break  # The effect has happened, so its result is sent all the same.
    await client.call("RespondToolCall", token=taken.token, result={"content": f"did {deed}"})
