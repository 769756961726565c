"""One long session in a 32,000-token window: CPU for each turn and memory, early and late.

Early is the second fifth of the turns, and late the last. Each spans several compactions.
"""

from tests.bench.script import Turn
from tests.support.calls import of_kind

MOST = {"late_over_early_cpu": 1.2, "late_over_early_memory": 1.1}  # Flat, give or take noise.


async def measure(stack, load, size):
    provider = f"[providers.{stack.target.wire_format}]"
    server = await stack.launch(f"{provider}\ncontext_windows = {{ scripted = 32000 }}")
    session, fifths = Turn().session, []
    for _ in range(5):
        async with load.metered(server) as cost:
            for _ in range(size.window_turns // 5):
                await load.turn(server.client, Turn(session=session))
        fifths.append((cost.server_ms, server.rss_mib()))
    (listed,) = (await server.api.ListSessions()).sessions
    compactions = len(of_kind(await server.api.log(listed.session_id), "compacted"))
    assert compactions, "the session was never compacted"
    (early_ms, early_mib), (late_ms, late_mib) = fifths[1], fifths[-1]
    return {
        "compactions": compactions,
        "early_cpu_ms": early_ms,
        "late_cpu_ms": late_ms,
        "late_over_early_cpu": late_ms / early_ms,
        "early_mib": early_mib,
        "late_mib": late_mib,
        "late_over_early_memory": late_mib / early_mib,
    }
