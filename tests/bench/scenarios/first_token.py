"""Time added to the first token: turns one at a time, less direct calls to the model.

In `added_ms` the model answers at once. In `added_when_slow_ms` it takes half a second, as a real
one might, and that time is taken out by the model's own clock.
"""

from statistics import median


async def measure(stack, load, size):
    server = await stack.launch()
    await load.many(server.client, 1, 5)

    async def outside_the_model_ms(client, script):
        (reply,) = await load.many(client, 1, script=script)
        ((call,),) = await stack.model.calls([reply.turn])
        return reply.first_ms - (call["sent"][0] - call["started"]) * 1000

    async def added_ms(samples, script):
        direct, served = [], []
        for _ in range(samples):
            direct.append(await outside_the_model_ms(stack.model, script))
            served.append(await outside_the_model_ms(server.client, script))
        return median(served) - median(direct)

    return {
        "added_ms": await added_ms(size.samples, ""),
        "added_when_slow_ms": await added_ms(size.samples // 3, "slow"),
    }
