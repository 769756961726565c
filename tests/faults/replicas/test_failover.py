"""A standby that lags is promoted, so the store has less than the replicas remember."""

import asyncio

import grpc
import pytest

from tests.support.calls import kinds, of_kind, read_all, read_until, refused
from tests.support.postgres import PostgresCluster, with_ports
from tests.support.probes import eventually, mid_reply
from tests.support.proxy import DatabaseProxy
from tests.support.webhooks import open_feed, take
from turnkeep_server.store.postgres.store import PostgresStore


class Databases:
    def __init__(self, primary, standby):
        self.primary, self.standby = primary, standby
        self.url = with_ports(primary.url(), primary.port, standby.port)

    async def start_lagging(self):
        await asyncio.to_thread(self.primary.wait_for_standby)
        await asyncio.to_thread(self.standby.stop)

    async def fail_over(self):
        for step in (self.primary.crash, self.standby.start, self.standby.promote):
            await asyncio.to_thread(step)


@pytest.fixture
def databases():
    with (
        PostgresCluster(fsync="off") as primary,
        PostgresCluster(standby_of=primary, fsync="off") as standby,
    ):
        yield Databases(primary, standby)


async def reconnected(server):
    async def answers():
        try:
            return await server.api.ListSessions(timeout=20)
        except grpc.aio.AioRpcError as error:
            assert error.code() == grpc.StatusCode.UNAVAILABLE

    await eventually(answers)


def losses(server_log):
    """Takes the reports of lost commits out of the log, and gives their sessions."""
    reports = [each for each in server_log if "lost commits" in each["event"]]
    server_log[:] = [each for each in server_log if each not in reports]
    return {each["session_id"] for each in reports}


async def messages(server, session_id):
    return [each.text for each in of_kind(await server.api.log(session_id), "user_message")]


async def test_sessions_go_on_from_what_the_standby_had(databases, serve, model, server_log):
    server = await serve(store=databases.url, lease_seconds=2)
    kept = (await server.api.run("one")).session_id
    running, gate = await mid_reply(server, model)
    await databases.start_lagging()
    await server.api.run("lost", session_id=kept)
    gone = (await server.api.run("lost too")).session_id
    gate.open()
    assert (await server.api.wait(running)).output == "first rest"
    await databases.fail_over()
    await reconnected(server)

    assert (await server.api.run("two", session_id=kept, timeout=20)).output == "echo: two"
    assert await messages(server, kept) == ["one", "two"]
    assert (await server.api.wait(running, timeout=20)).output == "echo: hi"
    assert kinds(await server.api.log(running)).count("turn_finished") == 1
    with refused("NOT_FOUND", "SESSION_NOT_FOUND"):
        await server.api.run(session_id=gone, timeout=20)
    assert kept in losses(server_log)


async def test_an_open_stream_does_not_hang_on_lost_events_and_the_loss_is_logged(
    databases, serve, server_log
):
    server = await serve(store=databases.url, lease_seconds=2)
    feed, _ = await open_feed(server.api)
    session_id = (await server.api.run("one")).session_id
    _, kept = await take(feed, 2)
    await databases.start_lagging()
    await server.api.run("lost", session_id=session_id)
    lost, _ = await take(feed, 2)
    stream = server.api.Watch(session_id=session_id, follow=True, timeout=30)
    for _ in range(2):
        await read_until(stream, "turn_finished")
    await databases.fail_over()
    with pytest.raises(grpc.aio.AioRpcError) as ended:
        await read_all(stream)
    assert ended.value.code() != grpc.StatusCode.DEADLINE_EXCEEDED
    await reconnected(server)
    assert (await server.api.run("two", session_id=session_id, timeout=20)).output == "echo: two"
    assert losses(server_log) == {session_id}
    # The feed is as long as it was, but going on from a lost event would skip the new ones.
    feed, _ = await open_feed(server.api, cursor=kept.cursor)
    assert (await take(feed, 2))[1].event.turn_finished.result.output == "echo: two"
    with refused("OUT_OF_RANGE", "CURSOR_OUT_OF_RANGE"):
        await server.api.WatchFeed(cursor=lost.cursor).read()


async def test_a_session_rewritten_to_the_same_version_is_not_served_from_memory(
    databases, serve, model, server_log
):
    async with DatabaseProxy(databases.url) as proxy:
        away = await serve(store=proxy.url)
        session_id = (await away.api.run("one")).session_id
        await databases.start_lagging()
        await away.api.run("lost", session_id=session_id)
        proxy.cut()
        await databases.fail_over()
        other = await serve(store=databases.url)
        await other.api.run("instead", session_id=session_id)
        proxy.heal()
        await reconnected(away)

        await away.api.run("two", session_id=session_id, timeout=20)
        assert await messages(away, session_id) == ["one", "instead", "two"]
        assert b"instead" in model.requests[-1].body and b"lost" not in model.requests[-1].body
        assert losses(server_log) == {session_id}
        await away.stop()


async def test_a_session_that_is_released_while_it_is_checked_is_not_called_lost(
    databases, serve, server_log, monkeypatch
):
    server = await serve(store=databases.url)
    session_id = (await server.api.run("one")).session_id
    await databases.start_lagging()
    await databases.fail_over()
    await reconnected(server)
    other = await serve(store=databases.url)
    read_head = PostgresStore.head

    async def read_head_then_release(store, root_id):
        monkeypatch.setattr(PostgresStore, "head", read_head)
        head = await read_head(store, root_id)
        await other.api.ReleaseSession(session_id=session_id)
        return head

    monkeypatch.setattr(PostgresStore, "head", read_head_then_release)
    with refused("NOT_FOUND", "SESSION_NOT_FOUND"):
        await server.api.run("two", session_id=session_id, timeout=20)
    assert losses(server_log) == set()
