"""Very many watchers of one session, half of which never read: the turn's time, and memory.

A turn's time comes from the log, since the driver is itself busy reading. Memory is read again
after each of many large messages, the first of which fills every stalled watcher's window. One
reading would not show a trend, since it may catch buffers that are about to be freed.
"""

import asyncio
from statistics import median

import grpc

from tests.bench.script import Turn
from tests.support.calls import CHANNEL_OPTIONS, kind, read_until
from turnkeep import v1
from turnkeep.v1.agent_runtime_pb2_grpc import AgentRuntimeServiceStub

LARGE_MESSAGE = 100_000
LARGE_TURNS = 40
# Without this, gRPC would widen the window and read on the stalled watchers' behalf.
FIXED_WINDOW = (*CHANNEL_OPTIONS, ("grpc.http2.bdp_probe", 0))


async def measure(stack, load, size):
    server = await stack.launch()
    session = (await load.turn(server.client, Turn("paced"))).turn.session
    status = (await server.api.Status(session_key=session)).session
    figures = {"alone_turn_s": await _last_turn_seconds(server.api, status.session_id)}
    figures["alone_mib"] = server.rss_mib()
    request = v1.WatchRequest(
        session_id=status.session_id, after_sequence=status.last_sequence - 1, follow=True
    )

    async def watched(turn):
        async def follow(stream):
            events = await read_until(stream, lambda event: _finishes(event, status.last_sequence))
            load.check_result(turn, events[-1].turn_finished.result)

        await asyncio.gather(load.turn(server.client, turn), *map(follow, reading))

    async with (
        grpc.aio.insecure_channel(server.address, CHANNEL_OPTIONS) as live,
        grpc.aio.insecure_channel(server.address, FIXED_WINDOW) as stuck,
    ):
        reading, stalled = (
            [AgentRuntimeServiceStub(channel).Watch(request) for _ in range(size.watchers // 2)]
            for channel in (live, stuck)
        )
        await asyncio.gather(*(stream.read() for stream in reading + stalled))
        await watched(Turn("paced", session))
        figures["watched_turn_s"] = await _last_turn_seconds(server.api, status.session_id)
        figures["watched_mib"] = server.rss_mib()
        readings = []
        for _ in range(LARGE_TURNS):
            await watched(Turn(session=session, padding=LARGE_MESSAGE))
            readings.append(server.rss_mib())
        half = LARGE_TURNS // 2
        figures["stalled_early_mib"] = median(readings[:half])
        figures["stalled_late_mib"] = median(readings[half:])
        figures["stalled_highest_mib"] = max(readings)
    return figures


def _finishes(event, after_sequence):
    return kind(event) == "turn_finished" and event.sequence > after_sequence


async def _last_turn_seconds(api, session_id):
    times = {kind(event): event.time.ToNanoseconds() for event in await api.log(session_id)}
    return (times["turn_finished"] - times["user_message"]) / 1e9
