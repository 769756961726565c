"""`kill -9` with turns in flight and a full store: from ready again until all are running."""

from tests.bench.filling import fill


async def measure(stack, load, size):
    turn, session_id = await fill(stack, size.stored_sessions)
    server = await stack.launch()
    load.check_result(turn, await server.api.wait(session_id))
    flying = await load.in_flight(server.api, size.in_flight)
    server.kill()
    server = await stack.launch()
    running = await load.recovered(server.api, flying)
    return {"ready_s": server.ready - server.launched, "running_again_s": running - server.ready}
