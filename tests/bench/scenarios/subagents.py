"""CPU for each model call in a wide tree of subagents, over that in a narrow one.

Every agent calls the same number of others, three deep, so four make 84 subagents and nine make
819. It is measured with a caller that only waits, and with one that streams every subagent's text.
"""

from tests.bench.script import SUBAGENT, Turn

MOST = {"wide_over_narrow": 1.5, "streamed_wide_over_narrow": 1.5}
DEPTH = 3
TOML = f"""
default_agent = "{SUBAGENT}"
[agents.{SUBAGENT}]
description = "Does a part of the job."
tools = ["agent:{SUBAGENT}"]
"""
CONFIG = {"budget": {"max_model_calls": 10_000}}


def model_calls(fan_out):
    """An agent with subagents calls its model twice, and any other once."""
    return sum(2 * fan_out**level for level in range(DEPTH)) + fan_out**DEPTH


async def measure(stack, load, size):
    server = await stack.launch(TOML)
    narrow, wide = size.fan_outs

    async def waited(turn):
        return await server.api.run(turn.message, config=CONFIG)

    async def streamed(turn):
        stream = server.api.RunStream(task=turn.message, config=CONFIG, batch_events=True)
        async for response in stream:
            last = response.events[-1]
        return last.turn_finished.result

    async def cpu_ms(run, fan_out):
        """Narrow trees run one after another, until they have made as many calls as a wide one."""
        calls = model_calls(fan_out)
        async with load.metered(server) as cost:
            for _ in range(model_calls(wide) // calls):
                turn = Turn(f"delegate {fan_out} {DEPTH}")
                load.check_result(turn, await run(turn))
                (made,) = await stack.model.calls([turn])
                assert len(made) == calls
        return cost.server_ms / calls

    await streamed(Turn(f"delegate {narrow} {DEPTH}"))
    figures = {}
    for prefix, run in (("", waited), ("streamed_", streamed)):
        few, many = await cpu_ms(run, narrow), await cpu_ms(run, wide)
        figures |= {
            f"{prefix}narrow_cpu_ms": few,
            f"{prefix}wide_cpu_ms": many,
            f"{prefix}wide_over_narrow": many / few,
        }
    return figures
