"""A live message's time to first token, sent just after a batch of 100 from the same owner.

The model takes 500 ms to start, and there is room for four turns at once: in the owner's quota, in
the server, or at the provider. For comparison, one batch has normal priority.
"""

import asyncio

from tests.bench.script import Turn
from turnkeep import v1

PLACES = 4
BOTTLENECKS = {
    "owner": f"[limits]\nmax_running_turns = {PLACES}",
    "server": f"[server]\nmax_running_sessions = {PLACES}",
    "provider": f"[providers.openai]\nmax_concurrent = {PLACES}",
}
# A call in flight is never cut short, so the live one may wait for one to end.
MOST = {f"{name}_over_alone": 2.5 for name in BOTTLENECKS}


async def measure(stack, load, size):
    async def first_token_ms(server):
        return (await load.turn(server.client, Turn("slow"))).first_ms

    async def beside_batch(server, priority):
        batch = [Turn("slow") for _ in range(size.in_flight)]
        calls = (server.api.Start(task=turn.message, priority=priority) for turn in batch)
        started = await asyncio.gather(*calls)
        waited = await first_token_ms(server)
        for turn, ids in zip(batch, started, strict=True):
            load.check_result(turn, await server.api.wait(ids.session_id))
        return waited

    figures = {}
    for name, settings in BOTTLENECKS.items():
        server = await stack.launch(settings)
        alone = min([await first_token_ms(server) for _ in range(2)])
        figures[f"{name}_ms"] = waited = await beside_batch(server, v1.PRIORITY_LOW)
        figures[f"{name}_over_alone"] = waited / alone
        if name == "provider":
            figures["normal_batch_ms"] = await beside_batch(server, v1.PRIORITY_NORMAL)
        server.kill()
    return figures
