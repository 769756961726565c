"""Calls a toolbox as the turn runner does."""

import asyncio
import json

from turnkeep.context import ToolContext

CONTEXT = ToolContext("call-1", "session-1", "acme", '{"customer": 9007199254740993}')


async def call(box, name, /, **arguments):
    return await box.call(name, json.dumps(arguments), CONTEXT)


async def names(box, *patterns):
    return [tool.name for tool in await box.offered(patterns)]


async def until(condition):
    """For what another process or thread does, and announces to nobody."""
    async with asyncio.timeout(30):
        while not condition():  # noqa: ASYNC110
            await asyncio.sleep(0.01)
