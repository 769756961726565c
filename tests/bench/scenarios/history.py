"""One long session, with its whole history sent each time: CPU for each turn, and stored size.

CPU at a mark is the mean of the turns just before it: 5 at turn 10, and 10 later on.
"""

from tests.bench.script import Turn

PEERS_LAST_TURN = 100  # A thousand would take a peer many minutes.


async def stored(stack, server):
    if not stack.target.is_turnkeep:
        return {"stored_kib": stack.stored_kib()} if stack.target.stores else {}
    await server.client.indexed()
    return {
        "stored_kib": stack.stored_kib(),
        "stored_without_search_kib": stack.stored_kib(with_search_index=False),
    }


async def measure(stack, load, size):
    server = await stack.launch()
    await load.many(server.client, 1, size.samples)
    session, empty = Turn().session, await stored(stack, server)
    figures, done = {}, 0
    for mark in size.history_marks:
        if stack.target.peer and mark > PEERS_LAST_TURN:
            break
        metered = min(10, mark // 2)
        for _ in range(mark - metered - done):
            await load.turn(server.client, Turn(session=session))
        async with load.metered(server) as cost:
            for _ in range(metered):
                await load.turn(server.client, last := Turn(session=session))
        done = mark
        ((call,),) = await stack.model.calls([last])
        assert call["messages"] == 2 * mark - 1, f"turn {mark} sent {call['messages']} messages"
        figures[f"turn_{mark}_cpu_ms"] = cost.server_ms
        for name, kib in (await stored(stack, server)).items():
            figures[f"turn_{mark}_{name}"] = kib - empty[name]
    return figures
