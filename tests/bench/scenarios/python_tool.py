"""CPU that a round trip through a trivial Python tool adds to a turn, beside a plain turn's."""

from tests.bench.script import TOOL, TOOL_RESULT, Turn

MOST = {"added_over_plain": 1}
SOURCE = f"def {TOOL}() -> str:\n    return {TOOL_RESULT!r}\n"


async def measure(stack, load, size):
    (stack.folder / "trivial.py").write_text(SOURCE)
    server = await stack.launch(f'[tools.{TOOL}]\npython = "trivial:{TOOL}"')
    callers = [server.client] * size.callers

    async def cpu_ms(new_turn, **fields):
        await load.flat_out(callers, size.seconds / 10, new_turn, **fields)
        async with load.metered(server) as cost:
            await load.flat_out(callers, size.seconds, new_turn, **fields)
        return cost.server_ms

    plain = await cpu_ms(Turn)
    # The model replies only once it has the tool's result.
    added = await cpu_ms(lambda: Turn("tool"), config={"tools": [TOOL]}) - plain
    return {"plain_cpu_ms": plain, "added_cpu_ms": added, "added_over_plain": added / plain}
