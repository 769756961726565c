"""Time added to the first token: turns one at a time, less direct calls to the model."""

from statistics import median


async def measure(stack, load, size):
    server = await stack.launch()
    await load.many(server.client, 1, 5)
    direct, served = [], []
    for _ in range(size.samples):
        direct += await load.many(stack.model, 1)
        served += await load.many(server.client, 1)
    direct_ms, served_ms = (median(reply.first_ms for reply in each) for each in (direct, served))
    return {"direct_ms": direct_ms, "added_ms": served_ms - direct_ms}
