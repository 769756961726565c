"""A real server on a real file system of 16 MiB."""

import asyncio
import signal

import grpc
import pytest

from tests.support.calls import of_kind, refused, tool
from tests.support.probes import health_becomes
from tests.support.scripted import Gate, Say, Use
from turnkeep import v1


async def with_history(api, size, count=1):
    """A session that holds about `size * count` bytes."""
    messages = [
        v1.AgentMessage(role=role, text=text)
        for n in range(count)
        for role, text in ((v1.ROLE_USER, f"{n} " + "x" * size), (v1.ROLE_ASSISTANT, "ok"))
    ]
    return (await api.CreateSession(messages=messages)).session.session_id


async def fill_with_sessions(api, sizes=(200_000, 10_000, 500)):
    made = []
    for size in sizes:
        with pytest.raises(grpc.aio.AioRpcError, match="disk is full"):
            for _ in range(2000):
                made.append(await with_history(api, size))
    return made


async def waiting_session(api, model):
    model.script(Say(calls=[Use("add")]))
    return (await api.run(config={"client_tools": [tool()]})).session_id


async def release(api, session_id):
    assert (await api.ReleaseSession(session_id=session_id)).released


@pytest.mark.parametrize("ending", [signal.SIGKILL, signal.SIGTERM])
async def test_a_store_that_filled_its_disk_restarts_ends_turns_and_is_emptied(
    on_small_disk, model, ending
):
    server, api = on_small_disk, on_small_disk.api
    waiting = [await waiting_session(api, model) for _ in range(2)]
    made = await fill_with_sessions(api)
    assert len(made) > 60
    assert (await api.Interrupt(session_id=waiting[0])).interrupted

    await server.signal(ending)
    await server.restart()
    assert len(await api.log(made[0])) > 1
    await api.Stop(session_id=waiting[1])
    for session_id in made[:30]:
        await release(api, session_id)
    model.script(Say("again"))
    assert (await api.run("y" * 200_000)).output == "again"
    await fill_with_sessions(api, [200_000])
    await release(api, made[30])


async def test_a_disk_that_something_else_keeps_filling_lets_turns_end_and_sessions_go(
    on_small_disk, disk, model
):
    server, api = on_small_disk, on_small_disk.api
    model.script(Say("read"))
    file = v1.Attachment(media_type="application/pdf", data=b"%PDF-1.4\n" + b"zq-own" * 700_000)
    with_file = (await api.run(attachments=[file])).session_id
    with_text = await with_history(api, 3000, 900)
    waiting = [await waiting_session(api, model) for _ in range(20)]
    model.script(*(Say("so far", Gate()) for _ in range(2)))
    await api.Start(task="cut short")
    await model.received(22)

    disk.fill()
    await server.kill()
    disk.fill()
    await server.restart()
    [running] = (await api.ListSessions(page_size=1)).sessions
    assert (await api.Interrupt(session_id=running.session_id)).interrupted
    for session_id in waiting:
        disk.fill()
        assert (await api.Interrupt(session_id=session_id)).interrupted
        disk.fill()
        await api.Stop(session_id=session_id)
        assert len(of_kind(await api.log(session_id), "turn_finished")) == 1
    for session_id in (with_file, with_text, *waiting):
        disk.fill()
        await release(api, session_id)
    assert not any(b"zq-own" in file.read_bytes() for file in disk.folder.glob("turnkeep.db*"))
    disk.fill()
    with refused("RESOURCE_EXHAUSTED", "STORE_FULL"):
        await with_history(api, 200_000)
    disk.clear()
    await with_history(api, 200_000)


async def test_releasing_makes_room_for_turns_while_the_disk_stays_full(on_small_disk, disk, model):
    api = on_small_disk.api
    kept, released = [await with_history(api, 500_000, 9) for _ in range(2)]
    disk.fill()
    await release(api, released)
    disk.fill()
    model.script(Say("fits"))
    assert (await api.run("y" * 500_000)).output == "fits"
    assert len(await api.log(kept)) > 18


async def test_a_full_server_is_alive_but_not_ready_until_it_has_room(on_small_disk, disk, model):
    server, api = on_small_disk, on_small_disk.api
    model.respond = lambda _: Say("z" * 20_000)

    async def run_until_refused():
        with refused("RESOURCE_EXHAUSTED", "STORE_FULL"):
            while True:
                await api.run("y" * 200_000, timeout=30)

    await asyncio.gather(*(run_until_refused() for _ in range(4)))
    await health_becomes(server, serving=False)
    await health_becomes(server, serving=True, service="liveness")
    for session in (await api.ListSessions(page_size=100)).sessions:
        await release(api, session.session_id)
    await health_becomes(server, serving=True)

    disk.fill()
    await health_becomes(server, serving=False)
    await server.kill()
    disk.fill()
    await server.restart()
    await health_becomes(server, serving=False)
    disk.clear()
    await health_becomes(server, serving=True)
