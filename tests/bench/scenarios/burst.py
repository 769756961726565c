"""CPU for each turn, when many callers open new sessions and each reply comes all at once."""


async def measure(stack, load, size):
    server = await stack.launch()
    await load.many(server.client, size.callers)
    async with load.metered(server) as cost:
        await load.flat_out([server.client] * size.callers, size.seconds)
    figures = {"cpu_ms": cost.server_ms, "turns_per_s": cost.turns_per_second}
    return figures | ({"database_cpu_ms": cost.database_ms} if stack.postgres else {})
