"""The measures of `paced` on a server that is all but idle: with one stream, and with ten."""

from tests.bench.scenarios.paced import cost_and_smoothness

MOST = {"one_delay_p50_ms": 3, "ten_delay_p50_ms": 3}


async def measure(stack, load, size):
    server = await stack.launch()
    await load.many(server.client, 1, 5)
    figures = {}
    for name, streams in (("one", 1), ("ten", 10)):
        measured = await cost_and_smoothness(stack, load, server, streams)
        figures |= {f"{name}_{figure}": value for figure, value in measured.items()}
    return figures
