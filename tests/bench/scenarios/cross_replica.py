"""`Interrupt` and deltas through the replica that runs the turn, and through another."""

import asyncio

from tests.bench.clients import text_of
from tests.bench.load import percentile
from tests.bench.scenarios.interrupt import interrupts
from tests.bench.script import Turn


async def measure(stack, load, size):
    replicas = {"same": await stack.launch(), "other": await stack.launch()}
    runner, figures = replicas["same"], {}
    for name, replica in replicas.items():
        await load.turn(replica.client)
        commands = await interrupts(load, runner, replica, size.samples)
        figures |= {f"{name}_interrupt_{key}": value for key, value in commands.items()}
        watching = (_watch(load, runner, replica) for _ in range(size.samples // 3))
        replies = [reply for reply in await asyncio.gather(*watching) if reply.whole]
        delays = await load.delays_ms(replies)
        figures[f"{name}_delay_p50_ms"] = percentile(delays, 50)
        figures[f"{name}_delay_max_ms"] = max(delays)
    return figures


async def _watch(load, runner, reader):
    turn = Turn("paced")
    started = await runner.api.Start(task=turn.message)
    return await load.read(turn, text_of(reader.api.Watch(session_id=started.session_id)))
