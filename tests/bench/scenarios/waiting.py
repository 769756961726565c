"""A store full of sessions that wait for a tool, beside an empty one: memory, launch and a turn."""

import asyncio
from statistics import median

from tests.bench.filling import fill


async def measure(stack, load, size):
    (await stack.launch()).kill()  # So that neither launch creates the schema.
    server, figures = await _observe("empty", stack, load, size)
    server.terminate()
    await server.exited()
    turn, session_id = await fill(stack, size.stored_sessions, waiting=True)
    server, full = await _observe("full", stack, load, size)
    await load.answer_tool(server.api, turn, session_id)
    return figures | full


async def _observe(name, stack, load, size):
    server = await stack.launch()
    await load.turn(server.client)
    await server.client.indexed()  # Until then, a store that was just filled is not idle.
    replies = await load.many(server.client, 1, size.samples)
    await asyncio.sleep(size.seconds)
    return server, {
        f"{name}_ready_s": server.ready - server.launched,
        f"{name}_turn_ms": median(reply.seconds for reply in replies) * 1000,
        f"{name}_idle_mib": server.rss_mib(),
    }
