"""From a signal to one replica until all of its turns run on another, at the default lease.

The graceful stop has no time to drain, so that only the hand-over is measured.
"""

import time


async def measure(stack, load, size):
    survivor = await stack.launch()
    figures = {}
    for name in ("kill", "terminate"):
        leaving = await stack.launch("[server]\ndrain = 0\n")
        flying = await load.in_flight(leaving.api, size.in_flight)
        signalled = time.monotonic()
        getattr(leaving, name)()
        figures[f"after_{name}_s"] = await load.recovered(survivor.api, flying) - signalled
        await leaving.exited()
    return figures
