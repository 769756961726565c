"""Streams that start together at 50 tokens a second, so that an ideal reply takes 4 s.

A gap is the time between two deltas. A delay runs from the model's write of a token to the arrival
of the delta that holds it, so it includes any wait for the driver's own turn on a core.
"""

from tests.bench.load import percentile

PROMPT_MS = 50


async def measure(stack, load, size):
    server = await stack.launch()
    await load.many(server.client, 1, 5)
    return await cost_and_smoothness(stack, load, server, size.paced_streams)


async def cost_and_smoothness(stack, load, server, streams):
    async with load.metered(server) as cost:
        replies = await load.many(server.client, streams, script="paced")
    figures = {"cpu_ms": cost.server_ms} | await smoothness(load, replies)
    return figures | ({"database_cpu_ms": cost.database_ms} if stack.postgres else {})


async def smoothness(load, replies):
    gaps = [gap for reply in replies for gap in reply.gaps_ms] or [0]
    delays = sorted(await load.delays_ms(replies))
    return {
        "first_token_p99_ms": percentile([reply.first_ms for reply in replies], 99),
        "reply_p50_s": percentile([reply.seconds for reply in replies], 50),
        "deltas_per_reply": sum(len(reply.deltas) for reply in replies) / len(replies),
        "gap_p50_ms": percentile(gaps, 50),
        "gap_p99_ms": percentile(gaps, 99),
        "gap_max_ms": max(gaps),
        "delay_p50_ms": percentile(delays, 50),
        "delay_p99_ms": percentile(delays, 99),
        "delay_max_ms": max(delays),
        f"percent_within_{PROMPT_MS}_ms": 100 * sum(d <= PROMPT_MS for d in delays) / len(delays),
    }
