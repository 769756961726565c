import asyncio

from tests.support.crashing import crash
from tests.support.scripted import Gate, Say
from turnkeep import v1
from turnkeep_server.base import limits


async def test_a_turn_that_keeps_crashing_the_server_fails_and_its_neighbours_finish(serve, model):
    server = await serve()
    model.respond = lambda _: Say(Gate())
    tasks = ["a", "poison", "b", "c"]
    sessions = {task: (await server.api.Start(task=task)).session_id for task in tasks}
    await server.api.SendMessage(session_id=sessions["poison"], message="queued")
    for crashes in range(1, limits.SUSPECT_CRASHES):
        await model.received(crashes * len(tasks))
        await crash(server)
        server = await serve()
    await model.received(limits.SUSPECT_CRASHES * len(tasks))

    poisoned = asyncio.Queue()

    def respond(received):
        """No call finishes beside the poison, so a turn that is run with it dies with it."""
        if received.last_user_text == "poison":
            poisoned.put_nowait(None)
        elif received.last_user_text.endswith("queued"):
            return Say("fine")
        return Say(Gate() if sessions["poison"] in server.parts.leases.held else "fine")

    model.respond = respond
    for _ in range(limits.SUSPECT_CRASHES, limits.FATAL_CRASHES):
        await crash(server)
        server = await serve()
        await poisoned.get()
    await crash(server)
    server = await serve()

    for session_id in sessions.values():
        assert (await server.api.wait(session_id)).output == "fine"
    log = await server.api.log(sessions["poison"])
    failed = await server.api.wait(sessions["poison"], turn_id=log[1].turn_id)
    assert failed.state == v1.AGENT_STATE_FAILED
    assert failed.error.reason == v1.ERROR_REASON_RECOVERY_EXHAUSTED
    assert poisoned.empty()


async def test_orderly_restarts_do_not_count_against_a_turn(serve, model):
    restarts = limits.FATAL_CRASHES + 1
    model.script(*(Say(Gate()) for _ in range(restarts)))
    server = await serve()
    started = await server.api.Start(task="hi")
    for count in range(1, restarts + 1):
        await model.received(count)
        await server.stop()
        server = await serve()
    assert (await server.api.wait(started.session_id)).output == "echo: hi"
