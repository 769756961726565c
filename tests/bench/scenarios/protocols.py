"""CPU for a streamed turn over gRPC, binary Connect and Responses, and memory with the port open.

One server takes all three in turn, several times over, so that the machine's moods fall on them
alike. Each turn makes a session that has no key.
"""

import asyncio
import contextlib
import statistics
from collections import defaultdict

from tests.bench import clients
from tests.bench.processes import free_port

ROUNDS = 5
MOST = {
    "burst_connect_over_grpc": 1,
    "burst_responses_over_grpc": 1,
    "paced_connect_over_grpc": 1,
    "paced_responses_over_grpc": 1,
    "idle_mib": 80,
}


class _Keyless:
    def __init__(self, client):
        self.send = lambda turn: client.send(turn, session_key="")


async def measure(stack, load, size):
    address = f"127.0.0.1:{free_port()}"
    server = await stack.launch(f'[server]\nhttp_listen = "{address}"')
    async with contextlib.AsyncExitStack() as cleanup:
        ways = {"connect": clients.Connect(address), "responses": clients.Responses(address)}
        for client in ways.values():
            cleanup.push_async_callback(client.close)
        ways |= {"connect": _Keyless(ways["connect"]), "grpc": _Keyless(server.client)}
        for client in ways.values():
            await load.turn(client)
        await asyncio.sleep(0.5)
        figures = {"idle_mib": server.rss_mib()}

        async def burst(client):
            await load.flat_out([client] * size.callers, size.seconds / 2)

        async def paced(client):
            await load.many(client, size.paced_streams, script="paced")

        for client in ways.values():  # Or the first would pay for the connections to the model.
            await paced(client)
        for work, rounds in ((burst, ROUNDS), (paced, 2)):
            costs = defaultdict(list)
            for name, client in list(ways.items()) * rounds:
                async with load.metered(server) as cost:
                    await work(client)
                costs[name].append(cost.server_ms + cost.database_ms)
            ms = {name: statistics.median(each) for name, each in costs.items()}
            figures |= {f"{work.__name__}_{name}_cpu_ms": ms[name] for name in ways}
            for name in ("connect", "responses"):
                figures[f"{work.__name__}_{name}_over_grpc"] = ms[name] / ms["grpc"]
    return figures
