"""CPU for each burst turn at ten times the usual message size, tool count and stored sessions."""

from tests.bench.filling import fill
from tests.bench.script import Turn
from tests.support.calls import tool
from turnkeep import v1

USUAL_MESSAGE = 1000
USUAL_TOOLS = 10


async def measure(stack, load, size):
    async def cpu_ms(new_turn=Turn, **fields):
        callers = [server.client] * size.callers
        await load.flat_out(callers, size.seconds / 10, new_turn, **fields)
        async with load.metered(server) as cost:
            await load.flat_out(callers, size.seconds / 2, new_turn, **fields)
        return cost.server_ms

    figures, usual_sessions = {}, size.stored_sessions // 10
    for name, added in (("usual", usual_sessions), ("10x", usual_sessions * 9)):
        await fill(stack, added)
        server = await stack.launch()
        figures[f"sessions_{name}_cpu_ms"] = await cpu_ms()
        server.terminate()
        await server.exited()

    server = await stack.launch()
    await load.many(server.client, size.callers, 4, "large")
    return figures | {
        # Both the user's message and the reply grow.
        "messages_usual_cpu_ms": await cpu_ms(lambda: Turn(padding=USUAL_MESSAGE)),
        "messages_10x_cpu_ms": await cpu_ms(lambda: Turn("large", padding=USUAL_MESSAGE * 10)),
        "tools_usual_cpu_ms": await cpu_ms(config=_offering(USUAL_TOOLS)),
        "tools_10x_cpu_ms": await cpu_ms(config=_offering(USUAL_TOOLS * 10)),
    }


def _offering(count):
    def spec(number):
        fields = {
            f"order_{number}": {"type": "string", "description": "The order's reference."},
            "limit": {"type": "integer", "minimum": 1, "description": "How many to give."},
            "fields": {"type": "array", "items": {"enum": ["price", "date", "status"]}},
        }
        schema = {"type": "object", "properties": fields, "required": [f"order_{number}"]}
        return tool(f"find_{number}", schema, description="Finds the lines of an order.")

    return v1.AgentConfig(client_tools=[spec(number) for number in range(count)])
